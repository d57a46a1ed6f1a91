from faults import Strike, Tampered, wait_until
from stored_models import sample_rows

from silvics.cluster.compute import Compute
from silvics.cluster.fits.runtime import run
from silvics.cluster.sources import open_source
from silvics.ensembles.fitting import Fit
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.tuning.agenda import Agenda
from silvics.ensembles.tuning.program import Tuning
from silvics.ensembles.tuning.search import Search


def test_a_worker_killed_among_the_trials_changes_nothing(cluster, tmp_path):
    source = open_source(sample_rows(600).drop_columns(["grade", "price"]))
    agenda = Agenda(Recipe("late", params={"n_estimators": 15}), Search(trials=16), source.rows)
    program, strike = Tuning(agenda, Fit(agenda.recipe, source)), Strike(tmp_path / "struck", "trials", 9, rank=0)
    struck = agenda.findings(run(Tampered(program, strike), [source], cluster))
    wait_until(lambda: cluster.slots == 2)
    assert strike.marker.exists()
    assert struck.as_json() == agenda.findings(run(program, [source], Compute())).as_json()
