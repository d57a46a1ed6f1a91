"""Fits with several participants on threads, so that the engine is tested without a cluster."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from silvics.ensembles.fitting import Fit
from silvics.ensembles.site import Piece


class Interrupted(Exception):
    pass


class ThreadSite:
    memory = 1 << 32

    def __init__(self, rank, meeting, pieces, threads, journal, stop_at):
        self.rank, self.meeting, self.pieces, self.threads, self.stop_at = rank, meeting, pieces, threads, stop_at
        self.group, self.size, self.recorded, self.journal = self, meeting.parties, journal, dict(journal)

    def swap(self, parcels):
        self.meeting.post[self.rank] = copy.deepcopy(list(parcels))
        self.meeting.wait()
        received = [self.meeting.post[sender][self.rank] for sender in range(self.size)]
        self.meeting.wait()
        return received

    def trade(self, messages, rooms, meanwhile=None):
        """As on a link, a message may leave at once, and what arrives may be late."""
        parcels = [bytes(message) for message in messages]
        if meanwhile:
            meanwhile()
            assert parcels == [bytes(message) for message in messages]
        for sender, message in enumerate(self.swap(parcels)):
            if sender != self.rank:
                rooms[sender].cast("B")[: len(message)] = message

    def held(self, piece):
        return {}

    def space(self, piece, size_bytes):
        return self

    def empty(self, shape, dtype):
        return np.full(shape, 77, dtype)

    def rest(self):
        pass

    def record(self, key, value, *, replay=True):
        if self.stop_at is not None and len(self.recorded) >= self.stop_at:
            raise Interrupted
        self.recorded[key] = value

    def announce(self, stage, done, total):
        pass


def run(program, sources, participants=1, pieces=1, threads=1, journal=None, stop_at=None, idle=0):
    """Deal each source in turn as `pieces` a participant, and add `idle` ones that have none.

    With `stop_at`, raise once the journal is that long.
    """
    journal, dealt = {} if journal is None else journal, []
    for part, source in enumerate(sources):
        cuts = np.linspace(0, source.rows, participants * pieces + 1).astype(int).tolist()
        dealt += [Piece(part, start, source.slice(start, stop)) for start, stop in pairwise(cuts) if stop > start]
    hands = [dealt[k::participants] for k in range(participants)] + [[]] * idle
    meeting = threading.Barrier(len(hands), timeout=120)
    meeting.post = [None] * len(hands)
    sites = [ThreadSite(k, meeting, hand, threads, journal, stop_at) for k, hand in enumerate(hands)]

    def take_part(site):
        try:
            program(site)
        except threading.BrokenBarrierError:
            pass
        except BaseException:
            meeting.abort()
            raise

    with ThreadPoolExecutor(len(sites)) as pool:
        list(pool.map(take_part, sites))
    return journal


def fit(recipe, source, participants=1, *, valid=None, **layout):
    program = Fit(recipe, source, valid)
    return program.assemble(run(program, [source] if valid is None else [source, valid], participants, **layout))
