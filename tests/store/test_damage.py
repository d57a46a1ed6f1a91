"""A model file that is edited, and given right checksums again, is refused or is safe to use.

With NUMBA_BOUNDSCHECK=1 and an empty NUMBA_CACHE_DIR, any read out of bounds in a kernel fails these tests too.
"""

import copy
import dataclasses
import json
import random

import numpy as np
import pyarrow as pa
import pytest
from stored_models import sample_rows, scores, trained

import silvics
from silvics.ensembles.errors import InputError, StoreError
from silvics.ensembles.records import dumps, loads, seal, unseal

ROUNDS = 400
ROWS = sample_rows(70, seed=2)
MODELS = [("boosting", "grade"), ("forest", "late"), ("adaboost", "price"), ("linear", "grade")]
ODD_JSON = [None, True, -1, 0, 1, 2, 255, 10**6, 2**70, 0.5, "", "value", "category", "median", [], {"tuple": []}]


def places(node):
    """Every (container, key) in a JSON document."""
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        yield from places(child)


def with_edited_json(model, rng):
    document, arrays = unseal(dumps(model))
    tree = json.loads(document)
    container, key = rng.choice(list(places(tree)))
    if rng.random() < 0.2:
        del container[key]
    else:
        container[key] = rng.choice(ODD_JSON)
    return seal(json.dumps(tree).encode(), arrays)


def odd_array(array, rng):
    if isinstance(array, pa.Array):
        doubled, nulls = pa.concat_arrays([array, array]), pa.nulls(len(array), array.type)
        return rng.choice([array[1:], array[:1], array[:0], array[::-1], doubled, nulls, pa.nulls(0), pa.array([1.5])])
    if array.size and rng.random() < 0.7:
        array, odd = array.copy(), rng.choice([-(2**31), -2, -1, 0, 1, 2, 7, 255, 2**31 - 1, np.nan, np.inf, 1e308])
        with np.errstate(all="ignore"):
            array.flat[rng.randrange(array.size)] = np.array(odd).astype(array.dtype)
        return array
    reshaped = [array[1:], array[:0], array[..., :0], array[..., None], np.concatenate([array, array], axis=-1)]
    return rng.choice([*reshaped, array[::-1], array.ravel(), np.zeros(array.shape, rng.choice(["i8", "f4", "?"]))])


def arrays_in(value):
    """Every (record, field) that holds an array."""
    for item in value if isinstance(value, tuple) else ():
        yield from arrays_in(item)
    for field in dataclasses.fields(value) if dataclasses.is_dataclass(value) else ():
        item = getattr(value, field.name)
        yield from [(value, field.name)] if isinstance(item, np.ndarray | pa.Array) else arrays_in(item)


def with_edited_array(model, rng):
    model = copy.deepcopy(model)
    holder, name = rng.choice(list(arrays_in((model.encoder, model.target, model.predictor))))
    object.__setattr__(holder, name, odd_array(getattr(holder, name), rng))
    return dumps(model)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("edited", [with_edited_json, with_edited_array])
@pytest.mark.parametrize(("kind", "target"), MODELS)
def test_an_edited_model_is_refused_or_safe(kind, target, edited):
    model, refused = loads(dumps(trained(kind, target).plain)), 0
    for seed in range(ROUNDS):
        try:
            loaded = loads(edited(model, random.Random(seed)))
            if isinstance(loaded, type(model)):
                public = silvics.Model(loaded)
                assert public.fingerprint in public.describe()
                assert scores(public, ROWS).shape == (len(ROWS), *([len(public.classes)] if public.classes else []))
                assert len(public.predict(ROWS[:1])) == 1
        except (StoreError, InputError):
            refused += 1
        except Exception as error:
            error.add_note(f"The seed of the edit is {seed}.")
            raise
    assert ROUNDS // 4 < refused < ROUNDS
