import errno
import json
import os
from dataclasses import replace
from datetime import timedelta

import fsspec
import pytest
from s3 import new_bucket, s3_server

from silvics.ensembles.errors import InputError, StoreError
from silvics.store import AliasHeldError, AliasMovedError, Store, StoreUnavailableError, log, upkeep
from silvics.store.documents import plain


def files(store, pattern):
    system, root = fsspec.url_to_fs(store.url, use_listings_cache=False)
    return system, sorted(system.glob(f"{root}/{pattern}"))


def change_byte(store, pattern, place=40):
    system, (path, *_) = files(store, pattern)
    data = bytearray(system.cat_file(path))
    data[place] ^= 1
    system.pipe_file(path, bytes(data))


def intercept(store, monkeypatch, instead):
    """Run `instead(write)` in place of the next write to the log."""
    create = store._backend.create

    def once(path, data):
        if "/log/" not in path:
            return create(path, data)
        monkeypatch.setattr(store._backend, "create", create)
        return instead(lambda: create(path, data))

    monkeypatch.setattr(store._backend, "create", once)


def test_versions_count_up_and_come_back(filled, models):
    assert filled.names() == ["late"]
    assert [str(version) for version in filled.versions("late")] == ["late:1", "late:2", "late:3"]
    assert filled.load("late:2").fingerprint == filled.resolve("late:2").fingerprint == models[1].fingerprint
    assert filled.load("late").fingerprint == models[2].fingerprint
    assert filled.verify() == [upkeep.Verification("late", (1, 2, 3), ())]


def test_lineage_attachments_and_notes_stay_with_a_version(store, models):
    model = replace(models[0], card=replace(models[0].card, metrics={"test": {"rmse": 2.5, "r2": float("nan")}}))
    lineage = {"files": ["s3://key:se/cret@bucket/a.parquet?signature=secret"]}
    version = store.publish("late", model, lineage=lineage, attachments={"trials.svg": b"<svg/>"}, tags={"night": 1})
    store.note(version, {"outcome": "rejected"}, why="worse")
    assert store.resolve("late:1") == version
    assert (version.metrics, version.tags) == ({"test": {"rmse": 2.5, "r2": None}}, {"night": 1})
    assert version.attachments == ["trials.svg"] and store.read(version, "trials.svg") == b"<svg/>"
    found = store.lineage("late:1")
    assert found["files"] == ["s3://bucket/a.parquet"]
    assert found["settings"]["l2_regularization"] == 1 and "numba" in found["libraries"]
    assert store.history("late")[-1].details == {"outcome": "rejected"}


@pytest.mark.parametrize("text", ["s3://bucket/day=1/a?.parquet", "s3://bucket/by@site/a", "a@b", "file:///x/y@z"])
def test_addresses_without_credentials_are_kept_whole(text):
    assert plain(text) == text


@pytest.mark.parametrize("name", ["../x", "a/b", "", ".", "..", ".hidden", "a:1", "a@b", "a\n", "a*", "x" * 101, "a."])
def test_unsafe_names_are_refused(tmp_path, models, name):
    store = Store(tmp_path / "models")
    for attempt in (
        lambda: store.publish(name, models[0]),
        lambda: store.publish("late", models[0], attachments={name: b""}),
        lambda: store.promote("late", 1, name),
        lambda: store.load(f"{name}:1"),
        lambda: store.prune(name),
    ):
        with pytest.raises(InputError):
            attempt()
    assert not list(tmp_path.iterdir())


def test_what_is_absent_is_named(filled):
    filled.promote("late", 1)
    for reference, message in [
        ("lote", "Did you mean 'late'"),
        ("late:4", "from 1 to 3"),
        ("late:0", "from 1 to 3"),
        ("late@prodution", "Did you mean 'production'"),
        ("late@prod", "It has 'production'"),
    ]:
        with pytest.raises(StoreError, match=message):
            filled.load(reference)
    with pytest.raises(StoreError, match="no late:9"):
        filled.promote("late", 9)


def test_a_bare_name_cannot_serve_once_it_has_an_alias(filled):
    assert filled.resolve("late", serving=True).version == 3
    filled.promote("late", 2)
    with pytest.raises(StoreError, match="late@production or late:3"):
        filled.resolve("late", serving=True)
    assert filled.resolve("late").version == 3


def test_promotion_compares_and_sets(filled):
    entry = Store(filled.url, who="ada").promote("late", 1, expected=None, why="first")
    assert (entry.who, entry.why, entry.details) == ("ada", "first", {"previous": None})
    for expected in (None, 2):
        with pytest.raises(AliasMovedError):
            filled.promote("late", 3, expected=expected)
    assert filled.promote("late", 1) is None
    filled.promote("late", 3, expected=1)
    assert [entry.version for entry in filled.history("late", "production")] == [1, 3]


def test_rollback_walks_back_and_holds_until_released(filled):
    for version in (1, 2, 3):
        filled.promote("late", version)
    assert [filled.rollback("late").version for _ in range(2)] == [2, 1]
    with pytest.raises(StoreError, match="no earlier version"):
        filled.rollback("late")
    filled.promote("late", 2)
    with pytest.raises(AliasHeldError):
        filled.promote("late", 3, expected=2, unless_held=True)
    assert filled.release("late") and not filled.release("late")
    filled.promote("late", 3, expected=2, unless_held=True)
    assert filled.rollback("late", to=1).version == filled.resolve("late@production").version == 1


def test_a_replayed_step_happens_once(filled, models):
    for _ in range(2):
        version = filled.publish("late", models[0], operation="run-7/publish")
        assert filled.promote("late", version, expected=None, operation="run-7/promote").version == 4
    assert [entry.action for entry in filled.history("late")[3:]] == ["publish", "promote"]
    assert len(files(filled, "late/files/*/model.silvics")[1]) == 4


@pytest.mark.parametrize("arrives", [True, False])
def test_a_failed_write_is_settled_by_reading_the_slot(store, models, monkeypatch, arrives):
    def fail(write):
        if arrives:
            write()
        raise StoreUnavailableError("connection reset")

    intercept(store, monkeypatch, fail)
    assert store.publish("late", models[0]).version == len(store.history("late")) == 1


def test_a_changed_byte_is_a_checksum_error(filled):
    damaged = filled.resolve("late:2")
    change_byte(filled, f"late/files/{damaged.folder}/model.silvics")
    for attempt in (lambda: filled.load("late:2"), lambda: filled.promote("late", 2)):
        with pytest.raises(StoreError, match="checksum"):
            attempt()
    (problem,) = filled.verify("late")[0].problems
    assert "late:2" in problem and not filled.verify("late:1")[0].problems


def test_a_damaged_or_missing_entry_stops_readers_and_writers(filled, models):
    change_byte(filled, "late/log/*/00000002.json")
    with pytest.raises(StoreError, match="checksum"):
        filled.resolve("late")
    system, (path,) = files(filled, "late/log/*/00000002.json")
    system.rm_file(path)
    with pytest.raises(StoreError, match="missing"):
        filled.publish("late", models[0])
    assert "00000002.json" in filled.verify()[0].problems[0]


def test_a_later_format_is_refused(tmp_path, models, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(log, "FORMAT", 2)
        Store(tmp_path).publish("late", models[0])
    assert json.loads(next(tmp_path.glob("late/log/*/*.json")).read_text())["format"] == 2
    with pytest.raises(StoreError, match="Upgrade Silvics"):
        Store(tmp_path).load("late")


def test_a_long_log_is_read_a_page_at_a_time(filled, monkeypatch):
    monkeypatch.setattr(log, "PAGE", 4)
    for turn in range(10):
        filled.promote("late", 1 + turn % 2)
    read, paths = filled._backend.read, []
    monkeypatch.setattr(filled._backend, "read", lambda wanted: read(paths.extend(wanted) or wanted))
    assert filled.resolve("late@production").version == 2
    assert len(paths) == 4 and not filled.verify()[0].problems
    change_byte(filled, "late/log/*.jsonl")
    assert "only a copy" in filled.verify()[0].problems[0]


def test_prune_previews_and_keeps_what_an_alias_has_pointed_to(filled, models):
    filled.publish("late", models[0])
    filled.promote("late", 2, "staging")
    filled.promote("late", 4, "staging")
    assert filled.prune("late", keep=1).versions == (1, 3) and len(filled.versions("late")) == 4
    assert filled.prune("late", keep=1, apply=True).versions == (1, 3)
    assert filled.verify() == [upkeep.Verification("late", (2, 4), ())]
    assert len(files(filled, "late/files/*/model.silvics")[1]) == 2
    with pytest.raises(StoreError, match="pruned"):
        filled.promote("late", 3)
    assert filled.publish("late", models[0]).version == 5


def test_a_promotion_that_races_a_prune_protects_its_version(filled, monkeypatch):
    intercept(filled, monkeypatch, lambda write: (filled.promote("late", 1), write()))
    assert filled.prune("late", keep=1, apply=True).versions == (2,)
    assert filled.load("late@production")


def test_prune_spares_a_publish_in_progress_and_refuses_one_that_it_gave_up_on(filled, models, monkeypatch):
    def prune_first(write):
        filled.prune("late", apply=True)
        write()

    intercept(filled, monkeypatch, prune_first)
    assert filled.load(filled.publish("late", models[0]))
    monkeypatch.setattr(upkeep, "ABANDONED_AFTER", timedelta(0))
    intercept(filled, monkeypatch, prune_first)
    with pytest.raises(StoreError, match="Publish again"):
        filled.publish("late", models[0])
    assert filled.verify() == [upkeep.Verification("late", (1, 2, 3, 4), ())]


def test_a_server_that_ignores_conditions_is_not_written_to(bucket, models):
    with s3_server(conditional=False) as endpoint:
        store = Store(new_bucket(endpoint), storage_options={"endpoint_url": endpoint})
        with pytest.raises(StoreError, match="ignores conditional writes"):
            store.publish("late", models[0])
        assert store.names() == []


def test_a_disk_without_hard_links_is_refused_before_any_training(tmp_path, monkeypatch):
    def link(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    Store(tmp_path / "models").check_writable("late")
    monkeypatch.setattr(os, "link", link)
    with pytest.raises(StoreError, match="needs hard links"):
        Store(tmp_path / "models").check_writable("late")
    assert not list(tmp_path.iterdir())


def test_unusable_places_get_clear_errors(bucket, tmp_path, models):
    (tmp_path / "file").touch()
    for url in (f"{bucket}-absent/models", tmp_path / "file"):
        with pytest.raises(StoreError, match="Check its address"):
            Store(url).publish("late", models[0])
    for url in ("s3://key:secret@bucket/models", "ftp://key:secret@host/models", "s3:/bucket/models"):
        with pytest.raises(InputError) as refusal:
            Store(url)
        assert "secret" not in str(refusal.value)
