"""Going on from a boosted model: the new rounds keep its columns and its aim."""

from dataclasses import replace

import pyarrow as pa

from silvics.ensembles.errors import InputError
from silvics.ensembles.model import Model
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.trees.ensemble import TreeEnsemble

_LOSS_PARAMETERS = {"quantile": "quantile", "tweedie": "tweedie_power"}
_INHERITED = ("class_weight", "monotonic_cst", "quantile")


def completed(recipe: Recipe, schema: pa.Schema) -> Recipe:
    """The recipe, with what it leaves unsaid taken from the model that it starts from. What differs is refused."""
    if (start := recipe.start_from) is None:
        return recipe
    if start.card.learner != "boosting" or not isinstance(start.predictor, TreeEnsemble):
        raise InputError(f"Only a boosted model can be continued, and this is a {start.card.learner}. Train afresh.")
    target = start.target
    if recipe.target != target.name:
        raise InputError(f"The model to continue predicts {target.name!r}. Give that target, or train afresh.")
    fixed: dict[str, str | float | None] = {"loss": target.loss}
    if target.loss in _LOSS_PARAMETERS:
        fixed[_LOSS_PARAMETERS[target.loss]] = target.loss_parameter
    given = {**recipe.params, "offset": recipe.offset}
    for name, value in (fixed | {"offset": target.offset}).items():
        if given.get(name) not in (None, value):
            raise InputError(f"The model to continue has {name} {value!r}. Give the same, or train afresh.")
    _check_columns(recipe, start)
    inherited = {name: start.card.params[name] for name in _INHERITED if name in start.card.params}
    if recipe.positive is None and target.classes is not None and len(target.classes) == 2:
        recipe = replace(recipe, positive=target.classes[target.positive].as_py())
    if recipe.weight is None and target.weight in (*schema.names, *start.encoder.derived):
        recipe = replace(recipe, weight=target.weight)
    return replace(recipe, params=inherited | recipe.params | fixed, offset=target.offset)


def _check_columns(recipe: Recipe, start: Model) -> None:
    derived, dropped, declared = start.encoder.derived, set(recipe.drop), set(recipe.categorical)
    chosen = None if recipe.features is None else {*recipe.features, *derived}
    for name, expression in recipe.derived.items():
        if derived.get(name, expression) != expression:
            raise InputError(
                f"The model to continue derives {name!r} as {derived[name]!r}. Give the same, or train afresh."
            )
    for column in start.encoder.columns:
        if column.name in dropped or (chosen is not None and column.name not in chosen):
            raise InputError(f"The model to continue reads {column.name!r}. Keep that column, or train afresh.")
        if column.name in declared and column.vocabulary is None:
            raise InputError(f"The model to continue reads {column.name!r} by value. Do the same, or train afresh.")
