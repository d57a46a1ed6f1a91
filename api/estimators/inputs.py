"""X, y and weights by scikit-learn's rules, on their way to the engine without a copy."""

import os
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from silvics.ensembles.data import matrix_names
from silvics.ensembles.errors import InputError


def is_lazy(value: Any) -> bool:
    return hasattr(value, "__dask_graph__")


def is_table(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) or hasattr(type(X), "columns")


def column_names(X: Any) -> list[str] | None:
    """None unless every column is named by text."""
    if not is_table(X):
        return None
    names = X.columns.tolist() if isinstance(X, pd.DataFrame) else list(getattr(X, "column_names", X.columns))
    return names if all(isinstance(name, str) for name in names) else None


def _holds_text(X: np.ndarray) -> bool:
    return X.dtype.kind in "OU" and any(isinstance(cell, str) for cell in X.flat)


def by_position(X: Any, estimator: Any) -> Any:
    """A matrix, or a table whose columns are renamed as a matrix's would be."""
    if isinstance(X, str | os.PathLike):
        raise InputError("X is an array or a table, not a path. Read the file, or use `silvics.train` and its model.")
    if isinstance(X, pd.DataFrame):
        return X.set_axis(matrix_names(X.shape[1]), axis=1)
    if is_lazy(X):
        return X.rename(columns=dict(zip(X.columns, matrix_names(len(X.columns))))) if is_table(X) else X
    if type(X) is np.ndarray and X.ndim == 2 and X.size and (X.dtype.kind in "iuf" or _holds_text(X)):
        return X
    return check_array(X, accept_sparse="csr", ensure_all_finite=False, estimator=estimator, input_name="X")


def without(X: Any, unwanted: Collection[str]) -> Any:
    """X, less any columns of these names: rows for stopping or measuring often still hold their target."""
    names = column_names(X) or []
    kept = [name for name in names if name not in unwanted]
    if len(kept) == len(names):
        return X
    return X.select(kept) if hasattr(type(X), "select") else X[kept]


def vector(values: Any, name: str) -> Any:
    """One number a row."""
    if is_lazy(values):
        return values
    values = np.asarray(values, np.float64)
    if values.ndim != 1:
        raise InputError(f"{name} must be a 1D array, and has shape {values.shape}. Give one number a row.")
    return values


def targets(y: Any, *, classifies: bool) -> Any:
    """A flat array with no missing value. A Dask collection is checked by the engine as it is read."""
    if is_lazy(y):
        return y
    if isinstance(y, str):
        raise InputError("y is a value for each row, not the name of a column. To name one, use `silvics.train`.")
    y = column_or_1d(np.asarray(y), warn=True)
    if y.dtype == object and pd.isna(y).any():
        raise InputError("y has missing values. Drop those rows, or use `silvics.train`, which leaves them out.")
    if not classifies and y.dtype.kind != "f":
        try:
            y = y.astype(np.float64)
        except ValueError:
            raise InputError(
                "y holds text, and a regressor predicts numbers. Convert it, or use a classifier."
            ) from None
    if y.dtype.kind == "f":
        assert_all_finite(y, input_name="y")
    if classifies and (y.dtype == object or (y.dtype.kind == "f" and (y != np.floor(y)).any())):
        check_classification_targets(y[:1] if y.dtype == object else y)
    return y


def chosen(wanted: Any, names: list[str]) -> tuple[str, ...]:
    """The columns that names, positions or a mask stand for."""
    items = [] if wanted is None else [wanted] if isinstance(wanted, str) else list(wanted)
    if all(isinstance(item, str) for item in items):
        return tuple(map(str, items))
    try:
        return tuple(np.array(names, object)[np.array(items)])
    except IndexError:
        raise InputError(
            f"categorical_features does not fit X's {len(names)} columns. Give names, positions or a mask."
        ) from None


def free_name(wanted: Any, otherwise: str, taken: list[str]) -> str:
    name = wanted if isinstance(wanted, str) and wanted else otherwise
    while name in taken:
        name += "_"
    return name
