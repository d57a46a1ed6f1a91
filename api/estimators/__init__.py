"""Estimators that follow scikit-learn's protocol. Their parameters are the settings of their kind of model."""

from silvics.estimators.base import Classifier, Regressor
from silvics.estimators.families import Bagged, Boosted, Ensemble

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
]


class DecisionTreeClassifier(Classifier, kind="tree"):
    """One decision tree for classes."""


class DecisionTreeRegressor(Regressor, kind="tree"):
    """One decision tree for numbers."""


class BaggingClassifier(Bagged, Classifier, kind="bagging"):
    """Full trees for classes, each on its own draw of the rows."""


class BaggingRegressor(Bagged, Regressor, kind="bagging"):
    """Full trees for numbers, each on its own draw of the rows."""


class RandomForestClassifier(Bagged, Classifier, kind="forest"):
    """A random forest for classes."""


class RandomForestRegressor(Bagged, Regressor, kind="forest"):
    """A random forest for numbers."""


class ExtraTreesClassifier(Bagged, Classifier, kind="extra-trees"):
    """Extremely randomised trees for classes."""


class ExtraTreesRegressor(Bagged, Regressor, kind="extra-trees"):
    """Extremely randomised trees for numbers."""


class AdaBoostClassifier(Ensemble, Classifier, kind="adaboost"):
    """AdaBoost by SAMME."""


class AdaBoostRegressor(Ensemble, Regressor, kind="adaboost"):
    """AdaBoost.R2."""


class GradientBoostingClassifier(Boosted, Classifier, kind="boosting"):
    """Gradient-boosted trees for classes."""


class GradientBoostingRegressor(Boosted, Regressor, kind="boosting"):
    """Gradient-boosted trees for numbers."""
