"""docs/parameters.md is made from the settings. Run this file to write it again."""

import types
import typing
from pathlib import Path

from pydantic.fields import FieldInfo

from silvics.ensembles.settings import LEARNERS
from silvics.estimators.parameters import EXTRAS

PAGE = Path(__file__).parents[2] / "docs" / "parameters.md"
ESTIMATORS = {
    "boosting": "GradientBoosting",
    "forest": "RandomForest",
    "extra-trees": "ExtraTrees",
    "bagging": "Bagging",
    "adaboost": "AdaBoost",
    "tree": "DecisionTree",
}
INTRODUCTION = """\
# Parameters

<!-- Written by `python tests/api/test_parameters_page.py` from ensembles/settings.py. -->

A parameter has one name everywhere: in `--set max_depth=8`, in `params={"max_depth": 8}`, in a job file, and as an
estimator's keyword. One left at `None` follows from the data unless its row says otherwise, and `silvics models show`
prints the value that was used. `max_features=1` is a count and `max_features=1.0` a share. With `--set`, write lists
and tables as JSON or TOML: `--set 'monotonic_cst={age = 1}'`.
"""
WORDS = {int: "integer", float: "number", bool: "`True`, `False`", str: "text", dict: "table", list: "list"}
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def allowed(annotation, rules=()):
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Annotated:
        return allowed(arguments[0], FieldInfo.from_annotation(annotation).metadata)
    if origin in (typing.Union, types.UnionType):
        return ", ".join(allowed(argument) for argument in arguments if argument is not type(None))
    if origin is typing.Literal:
        return ", ".join(f"`{argument}`" for argument in arguments)
    limits = [f"{sign} {getattr(rule, key):,}" for key, sign in BOUNDS.items() for rule in rules if hasattr(rule, key)]
    return " ".join([WORDS[origin], " and ".join(limits)]).strip()


def section(kind, settings):
    named = ESTIMATORS.get(kind)
    about = settings.__doc__ + (f" Estimators: `{named}Classifier`, `{named}Regressor`." if named else "")
    rows = [
        f"| `{name}` | `{field.default}` | {allowed(field.annotation, field.metadata)} | {field.description} |"
        for name, field in sorted(settings.model_fields.items())
    ]
    return "\n".join(
        [f"## {kind}\n", about, "\n| Parameter | Default | Values | Meaning |\n|---|---|---|---|", *rows, ""]
    )


def page():
    extras = [f"| `{name}` | `{extra.default}` | {extra.description} |" for name, extra in EXTRAS.items()]
    ending = "\n".join(["## Estimators only\n\n| Parameter | Default | Meaning |\n|---|---|---|", *extras, ""])
    return "\n".join([INTRODUCTION, *(section(*learner) for learner in LEARNERS.items()), ending])


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "Run `python tests/api/test_parameters_page.py`."


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
