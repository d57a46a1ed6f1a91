"""The columns, categories and labels of an imported model: those in its file, or else those that the user gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from silvics.ensembles.data import matrix_names
from silvics.ensembles.encoding import values
from silvics.ensembles.encoding.kinds import usable_kind
from silvics.ensembles.errors import InputError, suggestion
from silvics.ensembles.interchange.foreign import require, whole

_UNSIGNED = {12: np.uint16, 14: np.uint32, 16: np.uint64}  # by XGBoost's code for the type: it stores them signed


@dataclass(frozen=True)
class Names:
    """What the user says. Labels, features and each feature's categories are in the order of XGBoost's numbers."""

    target: str
    classes: Sequence[Any] | None = None
    features: Sequence[str] | None = None
    categories: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def of_features(self, stored: list[str], count: int) -> list[str]:
        """With no names anywhere, the model takes unnamed arrays."""
        require(isinstance(stored, list) and all(isinstance(name, str) for name in stored), "a name is not text")
        require(len(set(stored)) == len(stored) and len(stored) in (0, count), "feature names repeat or are miscounted")
        names = (stored or matrix_names(count)) if self.features is None else list(self.features)
        if not len(set(names)) == len(names) == count or not all(isinstance(name, str) for name in names):
            raise InputError(
                f"The model has {count} features. Give a distinct name for each, in order, with --feature."
            )
        if set(names) == set(stored) and names != stored:
            raise InputError("The file has these feature names in another order. Leave --feature out.")
        if self.target in names:
            raise InputError(f"The target {self.target!r} is one of the model's features. Correct --target.")
        return names

    def of_classes(self, count: int) -> tuple[pa.Array, np.ndarray]:
        if self.classes is None or len(self.classes) != count:
            raise InputError(
                f"The model has {count} classes, and XGBoost's files hold no labels. Give the label of each, from its "
                f"class 0 to its class {count - 1}, with --classes."
            )
        return _ranked(self.classes, "The labels")

    def of_categories(self, stored: Mapping[str, Any]) -> dict[str, tuple[pa.Array, np.ndarray]]:
        """`stored` has the file's entry, or None, for each categorical feature."""
        for name in self.categories.keys() - stored.keys():
            raise InputError(
                f"The model has no categorical feature {name!r}.{suggestion(str(name), stored)} Correct --categories."
            )
        found = {name: _stored_categories(entry) for name, entry in stored.items()}
        for name, given in self.categories.items():
            if found[name] and list(given) != found[name] and set(given) & set(found[name]):
                raise InputError(f"The file has other categories for {name!r}, or another order. Leave them out.")
            found[name] = list(given)
        if lacking := [name for name, categories in found.items() if not categories]:
            raise InputError(
                f"The file lacks the categories of {', '.join(map(repr, lacking))}. Give those of each in the order "
                f"of XGBoost's codes, as in --categories {lacking[0]}=first,second (`categories=` in Python)."
            )
        return {name: _ranked(categories, f"The categories of {name!r}") for name, categories in found.items()}


def _stored_categories(entry: Mapping[str, Any] | None) -> list[Any]:
    """Under `values`, XGBoost may have counted a name's characters as its bytes, so only ASCII can be relied on."""
    if entry is None:
        return []
    content = whole(entry["utf8_bytes" if "utf8_bytes" in entry else "values"])
    if "offsets" not in entry:
        return content.astype(_UNSIGNED.get(entry["type"], np.int64)).tolist()
    text, cuts = content.astype(np.uint8).tobytes(), whole(entry["offsets"])
    if "values" in entry and not text.isascii():
        return []
    require(np.all(np.diff(cuts, prepend=0) >= 0) and cuts.max(initial=0) == len(text), "a name is cut wrongly")
    return [text[start:stop].decode() for start, stop in pairwise(cuts)]


def _ranked(given: Sequence[Any], what: str) -> tuple[pa.Array, np.ndarray]:
    """The sorted values, and the place among them of each given one."""
    try:
        array = pa.array(list(given))
        ordered = values.distinct([array]) if usable_kind(array.type) else []
    except (pa.ArrowException, OverflowError, UnicodeError):
        ordered = []
    if isinstance(given, str) or len(ordered) != len(given):
        raise InputError(f"{what} must be a list of distinct values of one type, and none missing. Correct them.")
    return ordered, values.codes(array, ordered)
