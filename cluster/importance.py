"""The importance of columns by whichever measures a model and its data allow."""

from collections.abc import Iterable

from silvics.cluster.compute import Compute
from silvics.cluster.rows.sampling import sample
from silvics.ensembles.data import Source
from silvics.ensembles.errors import InputError, suggestion
from silvics.ensembles.explain import importance
from silvics.ensembles.explain.probe import column_names
from silvics.ensembles.model import Model
from silvics.ensembles.trees.ensemble import TreeEnsemble

MEASURES = ("shap", "path", "permutation", "gain")
_SHAP_WORK, _REPEATS = 2e10, 3


def importances(
    model: Model, source: Source | None, compute: Compute, by: Iterable[str] | None, metric: str, rows: int
) -> dict[str, dict[str, float]]:
    """By measure. Unless asked for by name, SHAP gives way to path contributions where it would be slow."""
    measures = list(by or ()) or _possible(model, source)
    for measure in measures:
        if measure not in MEASURES:
            raise InputError(f"There is no measure {measure!r}.{suggestion(measure, MEASURES)} Use one of {MEASURES}.")
        if measure != "gain" and source is None:
            raise InputError(f"Importance by {measure} needs rows. Give data.")
    found = {}
    if source is not None and measures != ["gain"]:
        probe, truth = sample(model, source, compute, rows, labelled="permutation" in measures)
    for measure in measures:
        if measure == "gain":
            found[measure] = importance.by_gain(model)
        elif measure == "permutation":
            found[measure] = importance.by_permutation(probe, truth, column_names(model), metric, _REPEATS)
        elif by:
            found[measure] = importance.by_contribution(probe, "shap" if measure == "shap" else "path")
        else:
            method, found[method] = importance.by_affordable_contribution(probe, _SHAP_WORK)
    return found


def _possible(model: Model, source: Source | None) -> list[str]:
    if not isinstance(model.predictor, TreeEnsemble):
        return ["permutation"]
    if source is None:
        return ["gain"]
    return ["shap", *["permutation"] * (model.target.name in source.schema.names), "gain"]
