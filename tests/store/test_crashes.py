"""Real processes that race, and that are killed after each step."""

import itertools

from writers import KILLED, LOST, PROCESSES, call, finish, start

from silvics.store import log


def killed_after_each_step(store, calls_for):
    """Yields a fresh name after each killed writer, and after the first one that finishes."""
    for steps in itertools.count(1):
        name = f"model-{steps}"
        ending = finish(start(store, calls_for(name), steps=steps))
        assert ending in (0, KILLED)
        yield name
        if not ending:
            assert steps > 2
            return


def test_a_killed_publish_and_promotion_leave_whole_versions_and_can_be_replayed(store, models):
    def calls(name):
        return [call("publish", name, models[0], operation="a"), call("promote", name, 1, expected=None, operation="b")]

    for name in killed_after_each_step(store, calls):
        assert all(store.load(version) for version in store.catalog(name).versions)
        for verb, arguments, keywords in calls(name):
            getattr(store, verb)(*arguments, **keywords)
        assert [entry.action for entry in store.history(name)] == ["publish", "promote"]
        assert store.load(f"{name}@production").fingerprint == models[0].fingerprint


def test_a_killed_prune_leaves_no_version_without_its_files(store, models):
    def calls(name):
        for model in models[:2]:
            store.publish(name, model)
        return [call("prune", name, 1, apply=True)]

    for name in killed_after_each_step(store, calls):
        assert not store.verify(name)[0].problems
        store.prune(name, 1, apply=True)
        assert store._backend.names(f"{name}/files") == [store.resolve(f"{name}:2").folder]


def test_racing_publishers_leave_gapless_whole_versions(store, models):
    barrier, each = PROCESSES.Barrier(8), 2 if store.url.startswith("s3:") else log.PAGE // 4
    writers = [
        start(
            store,
            [call("publish", "late", models[writer % 3], operation=f"{writer}/{turn}") for turn in range(each)],
            steps=None if writer else 2,
            barrier=barrier,
        )
        for writer in range(8)
    ]
    assert [finish(writer) for writer in writers] == [KILLED] + [0] * 7
    catalog = store.catalog("late")
    assert [version.version for version in catalog.versions] == list(range(1, 7 * each + 1))
    for entry in catalog.entries:
        assert catalog.version(entry.version).fingerprint == models[int(entry.operation[0]) % 3].fingerprint
    assert not store.verify()[0].problems


def test_of_two_racing_promotions_one_wins(filled):
    filled.promote("late", 1)
    barrier = PROCESSES.Barrier(2)
    writers = {v: start(filled, [call("promote", "late", v, expected=1)], barrier=barrier) for v in (2, 3)}
    endings = {finish(writer): version for version, writer in writers.items()}
    assert endings.keys() == {0, LOST} and filled.resolve("late@production").version == endings[0]
