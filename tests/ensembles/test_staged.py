import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sites import fit

from silvics.cluster.compute import Compute
from silvics.cluster.evaluation import evaluate, stages
from silvics.cluster.sources import open_source
from silvics.ensembles import staged
from silvics.ensembles.errors import InputError
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.trees.links import weighted_median

HERE = Compute(threads=1)


def rows(classes):
    x = np.random.default_rng(0).normal(size=(600, 4))
    y = x.sum(axis=1)
    frame = pd.DataFrame(x[:, :3], columns=list("abc"))
    return open_source(frame.assign(y=pd.qcut(y, classes, list("pqr")[:classes]).astype(str) if classes else y))


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("learner", ["boosting", "forest", "adaboost"])
def test_each_stage_is_the_shorter_ensemble(learner, classes, monkeypatch):
    monkeypatch.setattr(staged, "_CELLS", 0)
    monkeypatch.setattr(staged, "_FEWEST_ROWS", 250)
    source, params = rows(classes), {"max_depth": 2} | ({"learning_rate": 0.3} if learner == "boosting" else {})
    models = {count: fit(Recipe("y", learner, params | {"n_estimators": count}), source) for count in (1, 3, 6)}
    found = stages(models[6], source, HERE)
    assert len(found.together) == len(found.alone) == 6 and found.alone[0] == found.together[0]
    for count, model in models.items():
        assert found.together[count - 1] == pytest.approx(
            evaluate(model, source, HERE, detail=False).metrics[found.metric]
        )
    ranked = stages(models[6], source, HERE, "auc" if classes else "r2")
    assert ranked.together[-1] > ranked.alone.max()


def test_a_forests_members_average_to_it():
    source = rows(0)
    model = fit(Recipe("y", "forest", {"n_estimators": 5}), source)
    (batch,) = source.batches(model.inputs)
    alone = [own for _, own in staged.staged_predictions(model, batch)]
    assert np.mean(alone, axis=0) == pytest.approx(model.predict(batch))


@given(st.integers(1, 20), st.integers(0, 99), st.booleans())
def test_running_medians(trees, seed, equal):
    rng = np.random.default_rng(seed)
    values, says = rng.integers(0, 9, (trees, 7)) * 1.0, np.ones(trees) if equal else rng.exponential(size=trees)
    expected = [weighted_median(values[:count], says[:count]) for count in range(1, trees + 1)]
    assert np.array_equal(staged.running_medians(values, says), expected)


def test_a_linear_model_has_no_members():
    with pytest.raises(InputError, match="no trees"):
        stages(fit(Recipe("y", "linear"), rows(0)), rows(0), HERE)
