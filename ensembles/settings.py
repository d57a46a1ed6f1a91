"""Every learner's parameters, declared once. Estimators, `--set`, job files and the reference page read these."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from silvics.ensembles.errors import InputError, suggestion

Share = Annotated[float, Field(gt=0, le=1)]
Count = Annotated[int, Field(ge=1, strict=True)]
Members = Annotated[int, Field(ge=1, le=100_000)]
Depth = Annotated[int, Field(ge=1, le=1000)]
Rate = Annotated[float, Field(gt=0, le=100)]
Penalty = Annotated[float, Field(ge=0)]
Features = Count | Share | Literal["sqrt", "log2"]
Loss = Literal["log_loss", "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]

_FEATURES = "Features tried at each node: a count, a share, `sqrt` or `log2`."
_FROM_XGBOOST = {
    "alpha": "l1_regularization",
    "colsample_bylevel": "max_features",
    "colsample_bynode": "max_features",
    "colsample_bytree": "max_features_per_tree",
    "early_stopping_rounds": "n_iter_no_change",
    "eta": "learning_rate",
    "eval_metric": "scoring",
    "gamma": "min_gain",
    "gpu_id": "device",
    "grow_policy": "max_leaf_nodes",
    "lambda": "l2_regularization",
    "max_bin": "max_bins",
    "max_leaves": "max_leaf_nodes",
    "min_child_weight": "min_hessian_leaf",
    "min_split_loss": "min_gain",
    "monotone_constraints": "monotonic_cst",
    "nrounds": "n_estimators",
    "num_boost_round": "n_estimators",
    "num_round": "n_estimators",
    "objective": "loss",
    "quantile_alpha": "quantile",
    "reg_alpha": "l1_regularization",
    "reg_lambda": "l2_regularization",
    "sampling_method": "sampling",
    "scale_pos_weight": "class_weight",
    "seed": "random_state",
    "subsample": "max_samples",
    "tweedie_variance_power": "tweedie_power",
}
_FROM_LIGHTGBM = {
    "bagging_fraction": "subsample",
    "feature_fraction": "max_features_per_tree",
    "lambda_l1": "l1_regularization",
    "lambda_l2": "l2_regularization",
    "min_child_samples": "min_samples_leaf",
    "min_data_in_leaf": "min_samples_leaf",
    "num_iterations": "n_estimators",
    "num_leaves": "max_leaf_nodes",
}
_RENAMED = {"XGBoost": _FROM_XGBOOST, "LightGBM": _FROM_LIGHTGBM, "scikit-learn": {"max_iter": "n_estimators"}}
_NEEDLESS = ("enable_categorical", "tree_method", "use_label_encoder", "verbose", "verbosity")


def _field(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class Settings(BaseModel):
    """What all learners share. A parameter left at None follows from the data, unless its description says else."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
    kind: ClassVar[str]

    random_state: int = _field(0, "The seed of every random draw.")
    class_weight: Literal["balanced"] | dict[Any, Penalty] | None = _field(
        None, "A weight for each label, or `balanced` to give every class the same total. None weighs all alike."
    )


class TreeSettings(Settings):
    max_bins: int = _field(255, "Bins for the values of each feature.", ge=2, le=255)
    max_depth: Depth | None = _field(None, "The depth of a tree. None sets no limit.")
    min_samples_leaf: Count = _field(1, "The fewest training rows in a leaf.")


class Tree(TreeSettings):
    """A single decision tree."""

    kind = "tree"
    criterion: Literal["gini", "entropy", "squared_error"] | None = _field(
        None, "The impurity that splits reduce. None is `gini` for classes and `squared_error` for numbers."
    )
    max_leaf_nodes: Annotated[int, Field(ge=2)] | None = _field(
        None, "The most leaves in a tree, which then grows best split first. None sets no limit."
    )
    min_samples_split: int = _field(2, "The fewest training rows in a node that may split.", ge=2)
    min_impurity_decrease: Penalty = _field(0.0, "The least fall in impurity, weighted by the node's share of rows.")
    max_features: Features | None = _field(1.0, _FEATURES)
    splitter: Literal["best", "random"] = _field("best", "Try every cut of a feature, or one at random.")
    max_samples: Count | Share | None = _field(
        None, "Rows drawn for each tree: a count or a share. None is n of n, in an ensemble up to a million."
    )


class Bagging(Tree):
    """Full trees, each on its own draw of the rows."""

    kind = "bagging"
    n_estimators: Members = _field(100, "The number of trees.")
    min_samples_leaf: Count | None = _field(  # type: ignore[assignment]
        None, "The fewest training rows in a leaf. None is 1, and more on tables above a million rows."
    )
    bootstrap: bool = _field(True, "Draw rows with replacement.")
    max_features_per_tree: Features = _field(
        1.0, "Features that each tree may use: a count, a share, `sqrt` or `log2`."
    )
    voting: Literal["soft", "hard"] = _field("soft", "Average the trees' probabilities, or count their votes.")
    oob_score: bool = _field(False, "Measure each training row with the trees that did not draw it.")


class Forest(Bagging):
    """A random forest: bagging that also draws the features of each node."""

    kind = "forest"
    max_features: Features | None = _field(None, _FEATURES)


class ExtraTrees(Forest):
    """Extremely randomised trees: a forest that cuts at random and draws no rows."""

    kind = "extra-trees"
    splitter: Literal["best", "random"] = _field("random", "Try every cut of a feature, or one at random.")
    bootstrap: bool = _field(False, "Draw rows with replacement.")


class AdaBoost(TreeSettings):
    """Small trees in sequence, each on rows reweighted towards past mistakes: SAMME for classes, R2 for numbers."""

    kind = "adaboost"
    n_estimators: Members = _field(50, "The most trees. Training ends sooner at a perfect or a useless one.")
    learning_rate: Rate = _field(1.0, "Scales each tree's say and the reweighting.")
    max_depth: Annotated[int, Field(ge=1, le=16)] | None = _field(
        None, "The depth of a tree. None is 1 for two classes, more for more classes, and 3 for numbers."
    )
    loss: Literal["linear", "square", "exponential"] = _field("linear", "How R2 turns an error into a weight.")


class Boosting(TreeSettings):
    """Gradient-boosted trees."""

    kind = "boosting"
    loss: Loss | None = _field(None, "None is `log_loss` for classes and `squared_error` for numbers.")
    quantile: float = _field(0.9, "The quantile to predict, or for `huber` the share of errors squared.", gt=0, lt=1)
    tweedie_power: float = _field(1.5, "The variance power of the `tweedie` loss.", gt=1, lt=2)
    n_estimators: Members | None = _field(None, "The number of rounds, or the most when stopping early.")
    learning_rate: Rate | None = _field(None, "The share of each tree's step that is taken.")
    max_leaf_nodes: Annotated[int, Field(ge=2, le=65_536)] | None = _field(
        None,
        "The most leaves in a tree, which grows best split first. With `max_depth` alone, it grows level by level.",
    )
    min_hessian_leaf: Penalty | None = _field(None, "The least sum of hessians in a leaf.")
    min_gain: Penalty = _field(0.0, "The least gain of a split.")
    l1_regularization: Penalty = _field(0.0, "The L1 penalty on leaf values.")
    l2_regularization: Penalty | None = _field(None, "The L2 penalty on leaf values.")
    max_features: Features | None = _field(None, _FEATURES)
    max_features_per_tree: Features = _field(
        1.0, "Features that each tree may use: a count, a share, `sqrt` or `log2`."
    )
    max_cuts: Count | None = _field(
        None, "Cuts drawn on each feature of a node, in two rounds of three. Few give a smoother model; 255 is all."
    )
    subsample: Share | None = _field(None, "The share of rows that each round sees.")
    sampling: Literal["uniform", "goss"] = _field(
        "uniform",
        "With `goss`, half of `subsample` goes to the largest gradients, and the rest is drawn and reweighted.",
    )
    monotonic_cst: dict[str, Literal[-1, 0, 1]] | list[Literal[-1, 0, 1]] | None = _field(
        None, "By column name or position: 1 where predictions may only rise with it, -1 where they may only fall."
    )
    early_stopping: bool | None = _field(
        None,
        "Stop when held-back rows stop improving. None does so given `valid`, or when `n_estimators` is not given.",
    )
    scoring: str = _field("loss", "The metric that early stopping watches.")
    validation_fraction: Annotated[float, Field(gt=0, lt=1)] | None = _field(
        None, "The share of rows held back for stopping, without `valid`. None is 15%, and at most 100,000 rows."
    )
    n_iter_no_change: Count | None = _field(None, "Rounds without improvement before stopping.")
    refit: bool | None = _field(
        None, "After stopping, train again with the held-back rows. None does if they are over 10% or the latest."
    )
    engine: Literal["native", "xgboost"] | None = _field(
        None, "What grows the trees. None is `native`, unless `device` is `cuda`. Only `native` is exact."
    )
    device: Literal["cpu", "cuda"] = _field("cpu", "With `cuda`, XGBoost trains on NVIDIA GPUs.")

    @property
    def by_xgboost(self) -> bool:
        return self.engine == "xgboost" or self.device == "cuda"


class Linear(Settings):
    """A regularised logistic or linear baseline."""

    kind = "linear"
    l2_regularization: Annotated[float, Field(gt=0)] = _field(1.0, "The L2 penalty on standardised coefficients.")


LEARNERS: dict[str, type[Settings]] = {
    learner.kind: learner for learner in (Boosting, Forest, ExtraTrees, Bagging, AdaBoost, Tree, Linear)
}


def other_name(name: str, known: Collection[str]) -> str:
    """What to write in place of an unknown parameter, as a sentence with a leading space."""
    for library, names in _RENAMED.items():
        if names.get(name) in known:
            return f" That is {library}'s name for {names[name]!r}."
    if name in _NEEDLESS:
        return " Silvics needs no such setting. Leave it out."
    if name == "nthread":
        return " That is XGBoost's name for --threads, or for an estimator's 'n_jobs'."
    if name == "n_jobs":
        return " Set --threads instead."
    return suggestion(name, known) or f" It has {', '.join(known)}."


def settings_for(kind: str, params: Mapping[str, Any] | None = None) -> Settings:
    """Check a user's parameters. Values are typed: `max_features=1` is a count and `1.0` a share."""
    if kind not in LEARNERS:
        raise InputError(
            f"There is no model kind {kind!r}.{suggestion(kind, LEARNERS)} Use one of {', '.join(LEARNERS)}."
        )
    known = LEARNERS[kind].model_fields
    plain = {
        name: value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        for name, value in (params or {}).items()
    }
    for name in plain.keys() - known.keys():
        raise InputError(f"Model kind {kind!r} has no parameter {name!r}.{other_name(name, known)}")
    try:
        return LEARNERS[kind](**plain)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        faults = [fault["msg"].partition(", unable")[0] for fault in error.errors() if fault["loc"][0] == name]
        wanted = dict.fromkeys(fault.removeprefix("Input should be ") for fault in faults)
        raise InputError(f"Parameter {name!r} cannot be {plain[name]!r}. Make it {' or '.join(wanted)}.") from None


def features_tried(wanted: float | str, features: int) -> int:
    """How many of these features a `max_features` setting stands for."""
    if isinstance(wanted, str):
        return max(1, int(features**0.5) if wanted == "sqrt" else features.bit_length() - 1)
    return min(features, wanted) if isinstance(wanted, int) else max(1, int(wanted * features))
