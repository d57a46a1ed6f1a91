import pandas as pd
import pytest

from silvics.cluster.compute import Compute
from silvics.cluster.sources import open_source
from silvics.ensembles.recipe import Recipe
from silvics.flows import stages


@pytest.mark.parametrize(("learner", "params"), [("tree", {}), ("boosting", {"early_stopping": False})])
def test_validation_rows_are_measured_where_they_stop_nothing(learner, params):
    rows, valid = (open_source(pd.DataFrame({"x": range(9), "y": level})) for level in (1.5, 3.5))
    model = stages.train(Recipe("y", learner, params), rows, valid=valid, compute=Compute())
    assert model.card.metrics["valid"]["rmse"] == pytest.approx(2)
