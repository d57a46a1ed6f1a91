"""Results that show themselves, as text at a prompt and as HTML or a picture in a notebook."""

import os
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

from silvics.arguments import public
from silvics.reports.description import model_text
from silvics.reports.lineup import lineup_text
from silvics.reports.text import Text, counted, paragraphs

if TYPE_CHECKING:
    from silvics.ensembles.explain.outline import Outline
    from silvics.ensembles.explain.surrogate import Surrogate
    from silvics.ensembles.model import Model


class Description(Text):
    model: "Model"

    @staticmethod
    def of(model: "Model") -> "Description":
        description = Description(paragraphs(model_text(model), lineup_text(model.card)))
        description.model = model
        return description

    def _repr_html_(self) -> str:
        from silvics.reports.page import description

        return description(self.model)


class Report(str):
    """A page's HTML."""

    def __repr__(self) -> str:
        return f"<silvics report of {len(self):,} characters>"

    def _repr_html_(self) -> str:
        return (
            f'<div><iframe sandbox srcdoc="{escape(self)}" style="width: 100%; height: 80vh; border: 0"></iframe></div>'
        )


@dataclass(frozen=True, repr=False)
class Tree:
    """Prints as rules, and a notebook draws it, down to any `drawn_depth`."""

    outline: "Outline"
    drawn_depth: int | None = None

    @property
    def rules(self) -> Text:
        from silvics.reports.trees import rules

        return rules(self.outline)

    def __repr__(self) -> str:
        return str(self.rules)

    def _picture(self, format: str) -> bytes:
        from silvics.reports.trees import picture

        steps, depth = self.outline.steps, self.drawn_depth
        return picture([step for step in steps if depth is None or step.depth <= depth], format)

    def _repr_svg_(self) -> str:
        return self._picture("svg").decode()

    @public
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture as SVG, PNG or PDF, by the path's ending."""
        from silvics.reports.files import PICTURES, format_of, write

        write(path, self._picture(format_of(path, PICTURES)))


@dataclass(frozen=True, repr=False, kw_only=True)
class SurrogateTree(Tree):
    """On `rows` held-out rows: `fidelity` is R² against the model, and `agreement` how often they pick one class."""

    rows: int
    fidelity: float
    agreement: float | None

    @staticmethod
    def of(found: "Surrogate") -> "SurrogateTree":
        return SurrogateTree(**vars(found))

    def __repr__(self) -> str:
        agrees = "" if self.agreement is None else f", and picks its class for {self.agreement:.1%}"
        fidelity = f"it explains {self.fidelity:.1%} of the variance in the model's predictions{agrees}"
        return str(paragraphs(self.rules, f"Fidelity on {counted(self.rows, 'held-out row')}: {fidelity}."))
