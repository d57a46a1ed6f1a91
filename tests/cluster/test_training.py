import gc

import pytest
from recipes import RECIPES, fit, table, undisturbed

from silvics.cluster.fits.spaces import resident_bytes


@pytest.mark.parametrize("learner", RECIPES)
def test_a_local_fit_frees_its_rows_at_once(learner):
    undisturbed(learner)
    gc.collect()
    gc.disable()
    try:
        before = resident_bytes()
        fit(RECIPES[learner], table())
        assert resident_bytes() <= before
    finally:
        gc.enable()


def test_the_summary_comes_before_training_and_the_card_has_the_time():
    heard = []
    model = fit(RECIPES["adaboost"], table(), watcher=lambda stage, *_: heard.append(stage), on_summary=heard.append)
    assert heard.index(model.card.data) < heard.index("boosting")
    assert model.card.seconds > 0
