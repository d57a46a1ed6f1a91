"""Models to and from the files of other libraries."""

import os
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from silvics.arguments import public
from silvics.cluster.sources.files import locate, shown
from silvics.ensembles.errors import InputError
from silvics.ensembles.interchange import to_xgboost, ubjson
from silvics.ensembles.interchange.from_xgboost import imported
from silvics.ensembles.interchange.naming import Names
from silvics.ensembles.model import Model as PlainModel
from silvics.models import Model

_ENDINGS = {".json": "xgboost", ".ubj": "xgboost", ".onnx": "onnx"}


def export_model(model: PlainModel, url: str | os.PathLike[str], format: str | None, overwrite: bool) -> str:
    """Returns the format. XGBoost reads a file as JSON only if its name ends in .json, and otherwise as UBJSON."""
    (filesystem, path), name = locate(url), shown(os.fspath(url))
    ending = PurePath(path).suffix.lower()
    format = format or _ENDINGS.get(ending, "")
    if format not in _ENDINGS.values() or _ENDINGS.get(ending, format) != format:
        raise InputError(f"The format of {name} is unclear. End it in .json or .ubj for xgboost, or .onnx for onnx.")
    if filesystem.isdir(path) or (filesystem.exists(path) and not overwrite):
        raise InputError(f"{name} exists. Name another file, or pass --overwrite to replace one.")
    if format == "onnx":
        from silvics.ensembles.interchange.to_onnx import as_onnx

        content = as_onnx(model)
    else:
        content = (to_xgboost.as_json if ending == ".json" else ubjson.dumps)(to_xgboost.document(model))
    aside = f"{path}.{os.urandom(8).hex()}.partial"
    filesystem.makedirs(str(PurePath(path).parent), exist_ok=True)
    filesystem.pipe_file(aside, content)
    filesystem.mv(aside, path)
    return format


def read_file(url: str | os.PathLike[str]) -> bytes:
    filesystem, path = locate(url)
    if not filesystem.isfile(path):
        raise InputError(f"There is no file {shown(os.fspath(url))}. Check the path.")
    return filesystem.cat_file(path)


@public
def from_xgboost(
    model: Any,
    *,
    target: str,
    classes: Sequence[Any] | None = None,
    features: Sequence[str] | None = None,
    categories: Mapping[str, Sequence[Any]] | None = None,
    all_rounds: bool = False,
) -> Model:
    """Take over an XGBoost model: a JSON or UBJSON file's path or bytes, a Booster, or a fitted estimator.

    `target` names the column of true values. `classes` are the labels of XGBoost's classes 0, 1 and so on. `features`,
    and `categories` by feature, are in XGBoost's order too, and are for a file that lacks them. The rounds after a
    `best_iteration` are left out, unless `all_rounds`.
    """
    if hasattr(model, "get_booster"):
        if model.missing is not None and model.missing == model.missing:
            raise InputError(
                f"This estimator reads {model.missing} as a missing value. Import its get_booster(), and replace "
                "that value with nulls in the data."
            )
        model = model.get_booster()
    if isinstance(model, str | os.PathLike):
        model = read_file(model)
    elif hasattr(model, "save_raw"):
        model = model.save_raw("ubj")
    if not isinstance(model, bytes | bytearray):
        raise InputError(f"A {type(model).__name__} is not an XGBoost model. Give a file's path or a Booster.")
    return Model(imported(bytes(model), Names(target, classes, features, categories or {}), all_rounds))
