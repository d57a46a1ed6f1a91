"""Running any program on any compute."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from silvics.cluster.compute import Compute
from silvics.cluster.fits.journal import Journal
from silvics.cluster.fits.local import LocalSite
from silvics.cluster.fits.memory import Needs, Room
from silvics.cluster.pieces import Span
from silvics.ensembles.data import Source
from silvics.ensembles.site import Program, Watcher


def run(
    program: Program,
    sources: Sequence[Source],
    compute: Compute,
    *,
    needs: Needs | None = None,
    journal: Journal | None = None,
    watcher: Watcher | None = None,
) -> dict[str, Any]:
    """Run the program to its end on the rows of these sources, going on from `journal`, and return all it recorded."""
    needs, watcher = needs or Needs(), watcher or _ignore
    journal = Journal() if journal is None else journal
    if compute.client is not None:
        from silvics.cluster.remote.attempts import run_on_workers

        run_on_workers(program, sources, compute, needs, journal, watcher)
    else:
        room = Room.measure(compute.memory)
        room.check(needs, sum(source.rows for source in sources), "this process")
        most_rows = needs.rows_a_piece(room.memory)
        spans = [span for part, source in enumerate(sources) for span in Span(part, 0, source.rows).cut(most_rows)]
        pieces = [span.piece(sources) for span in spans]
        with closing(LocalSite(pieces, compute.slots, room.memory, journal, watcher)) as site:
            program(site)
    return journal.values()


def _ignore(stage: str, done: int, total: int) -> None:
    pass
