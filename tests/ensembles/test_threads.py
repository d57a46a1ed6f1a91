from threading import Event

import pytest

from silvics.ensembles.threads import Crew


def test_an_errand_lasts_until_the_crew_has_other_work():
    over, done = Event(), []
    with Crew(3) as crew:
        crew.send(lambda thread: done.append(over.wait(60)), 3, "waiting", over.set)
        assert crew.over_rows(lambda start, stop: stop - start, 10) == [10]
        assert (crew.errand, done) == ("waiting", [])
        crew.run(done.append, 2)
        assert crew.errand is None
    assert done[:2] == [True, True] and sorted(done[2:]) == [0, 1]


def test_an_error_on_any_thread_reaches_the_caller_and_ends_an_errand():
    over = Event()
    with pytest.raises(KeyError), Crew(2) as crew:
        with pytest.raises(ZeroDivisionError):
            crew.run(lambda thread: 1 / (thread - 1), 2)
        crew.send(lambda thread: over.wait(60), 2, recall=over.set)
        raise KeyError
    assert over.is_set()
