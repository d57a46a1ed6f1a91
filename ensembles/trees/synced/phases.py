"""The phases of growing a tree, and the loop in which threads share them.

    BEGIN > PARTITION > BUILD > PACK > SEARCH > CHOOSE > PLAN > APPLY
                ^                                          |
                +------------------------------------------+

A lone shard goes through all of them in one call. Otherwise Python runs a few at a time, once a shard, and
exchanges histograms after PACK and splits after CHOOSE. It runs PARTITION to SEARCH once for each wave of a step.
"""

import numpy as np
from numba import int64

from silvics.ensembles.intrinsics import atomic_add, atomic_load, atomic_swap_if, nap, pause, yield_core
from silvics.ensembles.kernels import kernel
from silvics.ensembles.trees.synced.cells import combine
from silvics.ensembles.trees.synced.exchange import (
    Post,
    add_received,
    best_offer,
    form_waves,
    is_due,
    open_messages,
    pack,
)
from silvics.ensembles.trees.synced.frontier import begin, finish, plan
from silvics.ensembles.trees.synced.histogram import build, share_out
from silvics.ensembles.trees.synced.partition import apply_block, open_block, split_block
from silvics.ensembles.trees.synced.splits import search
from silvics.ensembles.trees.synced.state import NO_NODE, Growth, Record, Records, Rows

BEGIN, PARTITION, BUILD, PACK, SEARCH, CHOOSE, PLAN, APPLY = range(8)
OFFERED, CLAIMED, DONE, OVER = 0, 16, 32, 1  # in `tickets`, the busy ones a cache line apart
_SPINS, _YIELDS = 200, 20_000  # before a waiting thread offers its core, and before it naps


@kernel(inline=True)
def _searched_early(progress: Record, job: Record, is_dense: bool) -> bool:
    return progress.eager and job.parts == 1 and is_dense


@kernel(inline=True)
def _search_stretch(growth: Growth, post: Post, index: int, stretch: int, thread: int) -> None:
    """Search one stretch of this participant's features, in both children of one job."""
    rules, job = growth.rules[0], growth.jobs[index]
    first, last = growth.stretches[stretch], growth.stretches[stretch + 1]
    start, stop = int64(growth.first_cells[first]), int64(growth.first_cells[last])
    add_received(post, job.wave, index, growth.nodes[job.built].slot, start, stop, rules.count_bits)
    built = growth.histograms[growth.nodes[job.built].slot]
    scratch = (growth.sums[thread], growth.gains[thread], growth.copies[thread])
    for side in range(1 + (job.derived != NO_NODE)):
        node = growth.nodes[job.derived if side else job.built]
        cells, candidate = growth.histograms[node.slot], growth.candidates[2 * index + side, stretch]
        if side:
            combine(cells, int64(1), built, int64(-1), start, stop)
        search(cells, growth.features, first, last, rules, node, scratch, candidate)


@kernel(inline=True)
def _choose(candidates: Records, offers: Records, jobs: int) -> None:
    for child in range(2 * jobs):
        best = 0
        for stretch in range(candidates.shape[1]):
            best = stretch if candidates[child, stretch].gain > candidates[child, best].gain else best
        offers[child] = candidates[child, best]


@kernel(inline=True)
def _lead(growth: Growth, rows: Rows, post: Post, phase: int) -> int:
    """Do a phase's serial work, and return how many tasks it has."""
    jobs = growth.progress[0].jobs
    if phase in (PARTITION, APPLY):
        return rows.bounds.shape[1]
    if phase == BUILD:
        return share_out(growth, rows)
    if phase == PACK:
        open_messages(post.outbox, growth.progress[0].skipped & 1, jobs)
        return jobs * (len(post.outbox) > 1)
    if phase == SEARCH:
        return jobs * growth.candidates.shape[1]
    if phase == CHOOSE:
        _choose(growth.candidates, post.offers[post.rank], jobs)
        return 0
    if phase == BEGIN:
        begin(growth)
    else:
        for child in range(2 * jobs):
            node = growth.jobs[child >> 1].derived if child & 1 else growth.jobs[child >> 1].built
            if node != NO_NODE:
                growth.splits[node] = post.offers[best_offer(post.offers, child), child]
        plan(growth)
    if not growth.progress[0].jobs:
        finish(growth)
    growth.progress[0].waves = form_waves(post, growth.jobs[: growth.progress[0].jobs])
    return 0


@kernel
def advance(thread: int, first: int, last: int, growth: Growth, rows: Rows, pairs: np.ndarray, post: Post) -> None:
    """Run phases `first` to `last`, or to APPLY, which overwrites each int32 pair with its leaf value as a float64.

    Thread 0 leads. The others only take tasks, so one that is slow to wake or has lost its core delays nobody.
    They stay for the leader's next call, until OVER is set.
    """
    tickets, progress, out = growth.tickets, growth.progress[0], pairs.view(np.float64)
    panels, each = len(rows.by_row), growth.rules[0].stretches_a_panel
    following, spins = first, 0
    while True:
        offered, claimed = atomic_load(tickets, OFFERED), atomic_load(tickets, CLAIMED)
        if claimed < offered:
            if atomic_swap_if(tickets, CLAIMED, claimed, claimed + 1):
                task, spins = claimed - progress.first_task, 0
                index = stretch = searches = 0
                if progress.phase == BUILD:
                    index, panel = build(growth, rows, pairs.view(np.int64), task, thread)
                    stretch, searches = (
                        panel * each,
                        each * _searched_early(progress, growth.jobs[index], panel < panels),
                    )
                elif progress.phase == PACK:
                    job = growth.jobs[task]
                    if is_due(progress, job):
                        pack(post, job.wave, task, growth.nodes[job.built].slot, growth.rules[0].count_bits)
                elif progress.phase == SEARCH:
                    index, stretch = divmod(task, growth.candidates.shape[1])
                    job = growth.jobs[index]
                    searches = is_due(progress, job) - _searched_early(progress, job, stretch < panels * each)
                elif progress.phase == APPLY:
                    apply_block(growth, rows, out, task, thread)
                elif progress.nodes == 1:
                    open_block(growth, rows, pairs, task, thread)
                else:
                    split_block(growth, rows, out, task, thread)
                for at in range(stretch, stretch + searches):
                    _search_stretch(growth, post, index, at, thread)
                atomic_add(tickets, DONE, 1)
        elif thread == 0 and atomic_load(tickets, DONE) == offered:
            if following < 0:
                return
            phase = following
            tasks = _lead(growth, rows, post, phase)
            following = -1 if phase in (last, APPLY) else PARTITION if phase == PLAN and progress.jobs else phase + 1
            progress.phase, progress.first_task = phase, offered
            atomic_add(tickets, OFFERED, tasks)
        elif thread and atomic_load(tickets, OVER):
            return
        else:
            spins += 1
            if spins < _SPINS:
                pause()
            elif spins < _YIELDS or thread == 0:
                yield_core()
            else:
                nap()
