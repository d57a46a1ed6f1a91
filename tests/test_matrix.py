"""The rules by which the benchmark matrix picks a peer and judges a cell, on scripted times."""

from concurrent.futures.process import BrokenProcessPool
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest


@pytest.fixture
def race(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return import_module("cells.race")


def run(race, always=(), **scripts):
    """A script is a test loss, then each run's seconds. A rival fails when it has none left."""

    def rival(loss, *seconds):
        left = list(seconds)
        return lambda: race.Run(left.pop(0), 1.0, lambda: loss)

    return race.race({name: rival(*script) for name, script in scripts.items()}, always)


def test_only_peers_that_could_be_the_fastest_run_again(race):
    figures = run(race, ("named",), Silvics=(1, 1, 9, 2), a=(1, 4, 7, 6), b=(1, 5, 5, 5), c=(1, 7), named=(1, 9, 9, 9))
    assert {name: (found.seconds, found.runs) for name, found in figures.items()} == {
        "Silvics": (2, 3),
        "a": (6, 3),
        "b": (5, 3),
        "c": (7, 1),
        "named": (9, 3),
    }
    assert race.fastest_peer(figures) == "b"


@pytest.mark.parametrize(("our_loss", "peer"), [(0.5, "exact"), (1.0, "exact"), (1.09, "rough")])
def test_the_fastest_peer_must_keep_the_loss(race, our_loss, peer):
    figures = run(race, Silvics=(our_loss, 1, 1, 1), rough=(1.1, 2, 2, 2), exact=(1.0, 4, 4, 4))
    assert race.fastest_peer(figures) == peer


def test_a_failing_peer_is_reported_and_our_own_failure_stops_the_run(race, capsys):
    assert list(run(race, Silvics=(1, 1, 1, 1), broken=(1,), sound=(1, 2, 2, 2))) == ["Silvics", "sound"]
    assert "broken failed" in capsys.readouterr().out
    with pytest.raises(IndexError):
        run(race, Silvics=(1,), sound=(1, 2, 2, 2))


CRASHING = """
import os

from cells.race import Run


def rivals(culprit, folder):
    def run(name):
        return os._exit(1) if name == culprit else Run(1.0, 1.0, lambda: 1.0)

    return {name: lambda name=name: run(name) for name in ("Silvics", "frail", "sound")}
"""


def test_a_peer_that_ends_the_process_is_left_out_and_our_own_crash_stops_the_run(race, tmp_path, monkeypatch, capsys):
    (tmp_path / "crashing.py").write_text(CRASHING)
    monkeypatch.syspath_prepend(tmp_path)
    track, rivals = import_module("cells.track").Track(int), import_module("crashing").rivals
    assert list(track.race(partial(rivals, "frail"))) == ["Silvics", "sound"]
    assert capsys.readouterr().out == "frail crashed.\n"
    with pytest.raises(BrokenProcessPool):
        track.race(partial(rivals, "Silvics"))


def test_a_cell_misses_its_aim_by_speed_or_by_loss(race):
    aim = import_module("cells.aims").AIMS["boosting"]

    def misses(loss, seconds):
        return list(aim.misses(run(race, Silvics=(loss, *[seconds] * 3), peer=(1.0, 3, 3, 3))))

    assert misses(1.01, 2) == []
    assert misses(1.0, 2.5) == ["1.20x the fastest peer, under 1.5x"]
    assert misses(1.05, 1) == ["a test loss 5.0% above that of peer"]
