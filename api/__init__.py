"""Fast, exact tree ensembles. Each name is imported when it is first used, so that `import silvics` costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from silvics.cluster.sources import Reading as Reading
    from silvics.combining import combine as combine
    from silvics.ensembles.errors import ClusterError as ClusterError
    from silvics.ensembles.errors import InputError as InputError
    from silvics.ensembles.errors import SilvicsError as SilvicsError
    from silvics.ensembles.errors import StoreError as StoreError
    from silvics.estimators import *  # noqa: F403
    from silvics.interchange import from_xgboost as from_xgboost
    from silvics.models import Model as Model
    from silvics.reporting import report as report
    from silvics.scoring import score as score
    from silvics.stores import Store as Store
    from silvics.training import train as train
    from silvics.tuning import tune as tune

_FAMILIES = ("AdaBoost", "Bagging", "DecisionTree", "ExtraTrees", "GradientBoosting", "RandomForest")
_EXPORTS = {
    "silvics.cluster.sources": ["Reading"],
    "silvics.combining": ["combine"],
    "silvics.ensembles.errors": ["ClusterError", "InputError", "SilvicsError", "StoreError"],
    "silvics.estimators": [family + task for family in _FAMILIES for task in ("Classifier", "Regressor")],
    "silvics.interchange": ["from_xgboost"],
    "silvics.models": ["Model"],
    "silvics.reporting": ["report"],
    "silvics.scoring": ["score"],
    "silvics.stores": ["Store"],
    "silvics.training": ["train"],
    "silvics.tuning": ["tune"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("silvics")
    if name not in _HOMES:
        raise AttributeError(f"module 'silvics' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
