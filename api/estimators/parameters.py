"""An estimator's constructor and its documentation, made from the settings of its kind of model."""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Any, NamedTuple

from silvics.ensembles.settings import LEARNERS, other_name
from silvics.keywords import with_keywords


class Declared(NamedTuple):
    default: Any
    description: str


EXTRAS = {
    "categorical_features": Declared(None, "Names, positions or a mask of the numeric columns that are categories."),
    "n_jobs": Declared(None, "Threads. None and -1 use every core, and -2 all but one."),
    "warm_start": Declared(False, "Boosting alone: fit again by adding rounds, up to `n_estimators` in all."),
}
_ONLY_FOR_CLASSES = {"class_weight", "voting"}
_ONLY_FOR_NUMBERS = {"quantile", "tweedie_power"}


def declared(kind: str, *, classifies: bool) -> dict[str, Declared]:
    settings = {name: Declared(f.default, f.description or "") for name, f in LEARNERS[kind].model_fields.items()}
    unused = _ONLY_FOR_NUMBERS if classifies else _ONLY_FOR_CLASSES
    unused = unused | ({"loss"} if classifies and kind == "adaboost" else set())
    unused = unused | (set() if kind == "boosting" else {"warm_start"})
    return {name: parameter for name, parameter in sorted((settings | EXTRAS).items()) if name not in unused}


def no_such_parameter(estimator: Any, name: str) -> str:
    known = list(signature(type(estimator)).parameters)
    return f"{type(estimator).__name__} has no parameter {name!r}.{with_keywords(other_name(name, known))}"


def constructor(parameters: dict[str, Declared]) -> Callable[..., None]:
    """An `__init__` that only keeps its keywords, with the signature from which scikit-learn learns their names."""

    def __init__(self: Any, *unnamed: Any, **given: Any) -> None:
        if unnamed:
            raise TypeError(f"{type(self).__name__} takes its parameters by name. Write them as in max_depth=6.")
        for name in given.keys() - parameters.keys():
            raise TypeError(no_such_parameter(self, name))
        vars(self).update({name: parameter.default for name, parameter in parameters.items()} | given)

    keywords = [Parameter(name, Parameter.KEYWORD_ONLY, default=p.default) for name, p in parameters.items()]
    vars(__init__)["__signature__"] = Signature([Parameter("self", Parameter.POSITIONAL_OR_KEYWORD), *keywords])
    return __init__


def documentation(parameters: dict[str, Declared]) -> str:
    entries = [f"{name} : default={p.default!r}\n    {p.description}" for name, p in parameters.items()]
    return "\n".join(["Parameters", "----------", *entries])
