"""How members are to be chosen."""

from dataclasses import dataclass
from typing import Any

from silvics.ensembles.errors import InputError, suggestion

STATIC = ("greedy", "best")
FOR_CLASSES = ("knora-eliminate", "knora-union", "local-accuracy")
FOR_NUMBERS = ("local-error", "local-weights")
METHODS = (*STATIC, *FOR_CLASSES, *FOR_NUMBERS)
MOST_MEMBERS, MOST_NEIGHBOURS, MOST_ROWS = 64, 255, 50_000


@dataclass(frozen=True)
class Method:
    """`size` is the most members that a static method keeps, and `metric` is what they are judged by.

    A dynamic method looks at each row's `neighbours` among at most `max_rows` selection rows.
    """

    name: str = "greedy"
    size: int | None = None
    neighbours: int | None = None
    max_rows: int | None = None
    metric: str = "loss"

    def __post_init__(self) -> None:
        if self.name not in METHODS:
            advice = suggestion(str(self.name), METHODS) or f" Use one of {', '.join(METHODS)}."
            raise InputError(f"There is no method {self.name!r}.{advice}")
        for key, most in {"size": MOST_MEMBERS, "neighbours": MOST_NEIGHBOURS, "max_rows": MOST_ROWS}.items():
            if (value := getattr(self, key)) is None:
                continue
            if key not in self.params:
                raise InputError(f"{key} does not apply to the method {self.name}. Leave it out, or change the method.")
            if type(value) is not int or not 1 <= value <= most:
                raise InputError(f"{key} cannot be {value!r}. Give a whole number from 1 to {most:,}.")

    @property
    def dynamic(self) -> bool:
        return self.name not in STATIC

    @property
    def params(self) -> dict[str, Any]:
        """The settings that apply, with their defaults."""
        if self.dynamic:
            own = {"neighbours": self.neighbours or 7, "max_rows": self.max_rows or 10_000}
        else:
            own = {"size": self.size or (3 if self.name == "best" else MOST_MEMBERS)}
        return {"method": self.name, **own, "metric": self.metric}

    def check_task(self, classifies: bool) -> None:
        suited = FOR_CLASSES if classifies else FOR_NUMBERS
        if self.dynamic and self.name not in suited:
            task = "classes" if classifies else "numbers"
            raise InputError(f"{self.name} cannot combine models that predict {task}. Use {' or '.join(suited)}.")


def check_count(members: int) -> None:
    if not 2 <= members <= MOST_MEMBERS:
        raise InputError(f"An ensemble takes 2 to {MOST_MEMBERS} different models, not {members}. Change the members.")
