import os
import stat
from contextlib import suppress

import numpy as np
import pytest
from faults import Counting

from silvics.cluster.fits import checkpoints
from silvics.cluster.fits.checkpoints import checkpointed
from silvics.cluster.fits.journal import Entry, Journal
from silvics.ensembles.errors import InputError

ROWS = [Counting(10)]


def interrupted(folder, keys, sources=ROWS, error=KeyboardInterrupt):
    """Record these keys and stop. Returns the keys that were there at the start."""
    journal = Journal()
    with suppress(error), checkpointed(journal, folder, "recipe", sources):
        found = "".join(journal.values())
        for key in keys:
            journal.add(Entry(key, np.arange(50), replay=key != "b"))
        raise error
    return found


def test_runs_add_up_and_a_finished_one_clears_the_checkpoint(tmp_path, caplog):
    folder = tmp_path / "saved"
    assert [interrupted(folder, keys) for keys in ("ab", "c")] == ["", "ab"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600]
    with checkpointed(journal := Journal(), folder, "recipe", ROWS):
        assert [value is None for value in journal.replayed().values()] == [False, True, False]
        assert journal.values()["b"].tolist() == list(range(50))
    assert "Resuming" in caplog.text
    assert list(folder.iterdir()) == []


def test_only_a_long_fit_is_saved_as_it_goes(tmp_path, monkeypatch):
    with checkpointed(journal := Journal(), tmp_path, "recipe", ROWS):
        monkeypatch.setattr(checkpoints, "LONG_SECONDS", 1000)
        journal.add(Entry("a", 1, True))
        assert list(tmp_path.iterdir()) == []
        monkeypatch.setattr(checkpoints, "LONG_SECONDS", 0)
        monkeypatch.setattr(checkpoints, "_TIME_SHARE", 1e6)
        journal.add(Entry("b", 2, True))
        (path,) = tmp_path.iterdir()
        as_if_killed = path.read_bytes()
    path.write_bytes(as_if_killed)
    assert interrupted(tmp_path, "") == "ab"


@pytest.mark.parametrize("damage", [lambda data: data[:-5], lambda data: data[:-9] + b"x" + data[-8:]])
def test_a_damaged_end_is_cut_off(tmp_path, damage):
    interrupted(tmp_path, "abc")
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()) + bytes(40))
    assert [interrupted(tmp_path, keys) for keys in ("d", "")] == ["ab", "abd"]


def test_a_stale_checkpoint_is_explained_and_removed(tmp_path, caplog, monkeypatch):
    changed = [Counting(10, fingerprint="other")]
    interrupted(tmp_path, "ab")
    assert interrupted(tmp_path, "c", changed) == ""
    assert "the data has changed" in caplog.text
    monkeypatch.setattr(checkpoints, "version", lambda: "99")
    assert interrupted(tmp_path, "", changed) == ""
    assert "the version of Silvics has changed" in caplog.text
    assert list(tmp_path.iterdir()) == []


def test_the_same_recipe_on_other_files_keeps_its_own(tmp_path):
    elsewhere = [Counting(10, first=500, fingerprint="other")]
    interrupted(tmp_path, "a")
    interrupted(tmp_path, "b", elsewhere)
    assert (interrupted(tmp_path, ""), interrupted(tmp_path, "", elsewhere)) == ("a", "b")


def test_of_two_identical_runs_one_saves(tmp_path):
    interrupted(tmp_path, "a")
    with suppress(KeyboardInterrupt), checkpointed(journal := Journal(), tmp_path, "recipe", ROWS):
        with checkpointed(twin := Journal(), tmp_path, "recipe", ROWS):
            twin.add(Entry("x", 0, True))
        journal.add(Entry("b", 0, True))
        raise KeyboardInterrupt
    assert interrupted(tmp_path, "") == "ab"


def test_a_run_that_began_beside_its_twin_does_not_add_to_the_twins_file(tmp_path):
    with suppress(KeyboardInterrupt), checkpointed(journal := Journal(), tmp_path, "recipe", ROWS):
        interrupted(tmp_path, "abc")
        (path,) = tmp_path.iterdir()
        path.write_bytes(path.read_bytes()[:-5])
        for key in "abcd":
            journal.add(Entry(key, 0, True))
        raise KeyboardInterrupt
    assert interrupted(tmp_path, "") == "abcd"


def test_bad_input_leaves_no_checkpoint(tmp_path):
    interrupted(tmp_path, "a")
    interrupted(tmp_path, "b", error=InputError)
    assert list(tmp_path.iterdir()) == []


def test_old_checkpoints_expire_and_other_files_stay(tmp_path):
    interrupted(tmp_path, "a", [Counting(10, first=500)])
    (tmp_path / "notes.txt").touch()
    for path in tmp_path.iterdir():
        os.utime(path, (0, 0))
    interrupted(tmp_path, "b")
    assert len(list(tmp_path.iterdir())) == 2 and (tmp_path / "notes.txt").exists()


def test_a_folder_that_cannot_be_written_does_not_stop_the_fit(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert interrupted(tmp_path / "file" / "saved", "ab") == ""
    assert "without a checkpoint" in caplog.text
