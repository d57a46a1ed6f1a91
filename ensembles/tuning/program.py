"""A search as a program: the rows are read and binned once, and every trial trains on those bins."""

from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from dataclasses import replace
from queue import SimpleQueue
from threading import Event, Lock
from typing import Any

from silvics.ensembles.encoding.table import Table
from silvics.ensembles.errors import InputError
from silvics.ensembles.fitting import Fit
from silvics.ensembles.settings import Bagging, Boosting, Linear, Tree
from silvics.ensembles.site import Alone, Site, gather
from silvics.ensembles.tuning.agenda import Agenda
from silvics.ensembles.tuning.course import Asked, Course
from silvics.ensembles.tuning.findings import Trial
from silvics.ensembles.tuning.gauge import Gauge, joined
from silvics.ensembles.tuning.tables import as_binned, copies, for_training
from silvics.ensembles.tuning.trials import Bench

SMALL_CELLS = 1 << 25
"""Beyond this, a trial has enough work in each round to keep a whole cluster busy."""
_BYTES_A_TREE_ROW = 40  # of a full tree, with the form that scores it


class Tuning:
    """The program of a search. It holds no rows."""

    def __init__(self, agenda: Agenda, fit: Fit) -> None:
        self.agenda, self.fit = agenda, fit

    def __call__(self, site: Site) -> None:
        table, group = self.fit.table(site), site.group
        gauge = Gauge.of(site, table, self.agenda.seed, encoded=not isinstance(self.fit.settings, Boosting))
        valid = joined(gather(group, gauge.valid._replace(matrix=gauge.valid.y)))  # features need not travel
        course = Course(site, self.agenda, self.agenda.rule(gauge.target, valid.truth))
        runner = _Runner(site, self.fit, course, self._untuned(site, table, gauge, course))
        table = for_training(table, gauge.trained_rows)
        if at_once := self._afforded(site, table):
            gauge = replace(gauge, train=joined(gather(group, gauge.train)), valid=joined(gather(group, gauge.valid)))
            tables = copies(group, table, at_once)
            benches = [Bench(Alone(), own, gauge, site.memory // at_once, runner.pulse) for own in tables]
        else:
            benches = [Bench(group, table, gauge, site.memory, runner.pulse, site.pieces, site.threads)]
        with ExitStack() as stack:
            for bench in benches:
                stack.enter_context(closing(bench))
            course.follow(lambda asked: (runner.side_by_side if at_once else runner.in_turn)(benches, asked))

    def _untuned(self, site: Site, table: Table, gauge: Gauge, course: Course) -> dict[str, Any]:
        """What the untuned trial runs with. No trial can stop early, so boosting counts its rounds beforehand."""
        settings = self.fit.settings
        if not (isinstance(settings, Boosting) and self.agenda.tries_untuned) or 0 in course.known:
            return {}
        bench = Bench(site.group, as_binned(table), gauge, site.memory, course.announce, site.pieces, site.threads)
        with closing(bench):
            return bench.untuned(settings)

    def _afforded(self, site: Site, table: Table) -> int:
        """How many trials this participant runs at once on the whole table. All get 0 if a trial needs them all."""
        settings, features = self.fit.settings, len(table.encoding.layout)
        cells = table.rows * int((~table.encoding.layout.sparse).sum() + 1)
        cells += sum(gather(site.group, sum(len(shard.cells.rows) for shard in table.shards)))
        if cells > SMALL_CELLS or isinstance(settings, Linear):  # which reads its own sample of the raw rows
            return 0
        trees = settings.n_estimators if isinstance(settings, Bagging) else isinstance(settings, Tree)
        outputs = len(table.encoding.target.classes or "1")
        row_bytes = 64 + 16 * outputs + trees * (_BYTES_A_TREE_ROW + 4 * outputs)
        trial_bytes = 4 * cells + table.rows * row_bytes + (features << 16)
        return min(site.memory // (4 * trial_bytes), site.threads, self.agenda.search.batch)


class _Runner:
    """Runs batches of trials. `untuned` stands in for the parameters of the trial that sets none."""

    def __init__(self, site: Site, fit: Fit, course: Course, untuned: dict[str, Any]) -> None:
        self.site, self.learner, self.course, self.untuned = site, fit.learner, course, untuned
        self.stopped, self.lock = Event(), Lock()

    def pulse(self) -> None:
        if self.stopped.is_set():
            raise CancelledError
        with self.lock:
            self.course.announce()

    def in_turn(self, benches: Sequence[Bench], asked: Asked) -> list[Trial]:
        """Each trial on all participants."""
        return [trial for number, params in asked.items() if (trial := self._try(benches[0], number, params))]

    def side_by_side(self, benches: Sequence[Bench], asked: Asked) -> list[Trial]:
        """Each trial on one participant, and on one thread unless some would be idle."""
        group, free = self.site.group, SimpleQueue[Bench]()
        costs = {number: _cost(params or self.untuned) for number, params in asked.items()}
        mine = _dealt(costs, gather(group, len(benches)))[group.rank]
        for bench in benches[: len(mine)]:
            bench.threads = self.site.threads // min(len(mine), len(benches))
            free.put(bench)

        def run(number: int) -> Trial | None:
            bench = free.get()
            try:
                return self._try(bench, number, asked[number])
            finally:
                free.put(bench)

        with ThreadPoolExecutor(len(benches), "silvics") as pool:
            try:
                trials = [future.result() for future in as_completed([pool.submit(run, number) for number in mine])]
            except BaseException:
                self.stopped.set()
                raise
        return [trial for parcel in gather(group, trials) for trial in parcel if trial]

    def _try(self, bench: Bench, number: int, params: dict[str, Any]) -> Trial | None:
        """None if there is no time left for it."""
        course, steps = self.course, []

        def overdue() -> bool:
            self.pulse()
            return any(gather(bench.group, course.overdue(number)))

        if overdue():
            return None
        try:
            settings = course.agenda.recipe_of(params or self.untuned).settings
            for score, whole in bench.scores(self.learner, settings, course.rule.metric, course.agenda.search.prune):
                steps.append(score)
                if whole or course.is_poor(steps) or overdue():
                    break
        except InputError as error:
            shown = ", ".join(f"{name}={value}" for name, value in params.items()) or "the untuned settings"
            raise InputError(f"In the trial of {shown}: {error}") from None
        with self.lock:
            return course.finish(number, params, steps, not whole, bench.group.rank == 0)


def _cost(params: dict[str, Any]) -> int:
    """A rough measure of a trial's time: its trees, by their depth."""
    depth = params.get("max_depth") or (params.get("max_leaf_nodes") or 32).bit_length()
    return (params.get("n_estimators") or 100) * (2 + depth)


def _dealt(costs: dict[int, int], benches: Sequence[int]) -> list[list[int]]:
    """Each participant's trials, the longest first, so that the batch ends evenly."""
    hands: list[list[int]] = [[] for _ in benches]
    for number in sorted(costs, key=lambda number: -costs[number]):
        loads = [(sum(map(costs.__getitem__, hand)) / count, -count) for hand, count in zip(hands, benches)]
        hands[loads.index(min(loads))].append(number)
    return hands
