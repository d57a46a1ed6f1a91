"""Batch scoring: a row out for each row in, in order, as Parquet files that appear only once all are written."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from datetime import UTC, datetime
from os import PathLike
from typing import Any, Literal

import numpy as np

from silvics.cluster.compute import Compute
from silvics.cluster.pieces import split
from silvics.cluster.rows.portions import portions, positioned, threads_each
from silvics.cluster.scoring.output import Output
from silvics.cluster.scoring.sheet import Sheet
from silvics.cluster.sources.files import reaching
from silvics.ensembles.data import Source
from silvics.ensembles.digests import digest
from silvics.ensembles.drift import ColumnDrift, Survey
from silvics.ensembles.errors import InputError, StoreError
from silvics.ensembles.explain.contributions import Method
from silvics.ensembles.model import Model
from silvics.ensembles.records import dumps, loads, record
from silvics.ensembles.site import Piece, Watcher

FORMAT = 1
_FEWEST_ROWS, _MOST_ROWS, _PIECES = 2**15, 2**20, 16
_FEWEST_EXPLAINED_ROWS = 2**11  # explaining costs so much more than reading that row groups may be cut anywhere

Overwrite = bool | Literal["stale"]
"""Whether to replace earlier scores: never, always, or unless they are these very scores."""

log = logging.getLogger("silvics")


@dataclass(frozen=True)
class Scored:
    """The completion record. `files` holds each one's bytes, and `resumed_rows` were scored by an earlier run."""

    output: str
    version: str | None
    fingerprint: str
    data_fingerprint: str
    rows: int
    resumed_rows: int
    files: dict[str, int]
    columns: tuple[ColumnDrift, ...]
    seconds: float
    finished: str
    key: str

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(warning for column in self.columns if (warning := column.warning))

    def as_json(self) -> dict[str, Any]:
        columns = [asdict(column) for column in self.columns]
        return {"format": FORMAT, **vars(self), "columns": columns, "warnings": list(self.warnings)}

    @staticmethod
    def from_json(found: dict[str, Any]) -> "Scored":
        saved = {field.name: found[field.name] for field in fields(Scored)}
        saved["columns"] = tuple(ColumnDrift(**column) for column in found["columns"])
        return Scored(**saved)


@record
@dataclass(frozen=True, eq=False)
class Receipt:
    """The rows from `start` are in the file `draft`, of `size` bytes. `counts` are their survey's."""

    start: int
    rows: int
    draft: str
    size: int
    counts: np.ndarray


@dataclass(frozen=True, eq=False)
class _Job:
    sheet: Sheet
    survey: Survey
    output: Output
    threads: int


def score(
    model: Model,
    source: Source,
    output: str | PathLike[str],
    compute: Compute,
    *,
    keep: Sequence[str] = (),
    explain: Method | None = None,
    overwrite: Overwrite = False,
    version: str | None = None,
    watcher: Watcher | None = None,
    approve: Callable[[Scored], None] | None = None,
) -> Scored:
    """Score all rows into a folder, skipping the pieces that a run with the same model and input has finished.

    `version` names the model in the record. `approve` sees the record before any score is visible, and may raise.
    """
    began, sheet = time.monotonic(), Sheet.of(model, source.schema, keep, explain)
    folder = Output.at(output, digest((FORMAT, sheet.key, version, source.fingerprint, source.rows))[:16])
    with reaching(folder.shown):
        folder.refuse_overlap(source)
        finished = _finished(folder, overwrite)
    if finished:
        if approve:
            approve(finished)
        log.warning("%s already holds these scores, so nothing was written.", folder.shown)
        return replace(finished, output=folder.shown, resumed_rows=finished.rows)

    if sheet.explainer:
        sheet.explainer.warn_if_slow(source.rows)
    cut, fewest = (split, _FEWEST_EXPLAINED_ROWS) if explain else (portions, _FEWEST_ROWS)
    pieces = cut(source, min(max(source.rows // _PIECES, fewest), _MOST_ROWS)) or [Piece(0, 0, source)]
    job = _Job(sheet, Survey(model, source.rows), folder, threads_each(compute, pieces))
    receipts, resumed_rows = _write_missing(job, pieces, compute, watcher)
    scored = Scored(
        output=folder.shown,
        version=version,
        fingerprint=model.fingerprint,
        data_fingerprint=source.fingerprint,
        rows=source.rows,
        resumed_rows=resumed_rows,
        files={folder.part_name(index, len(receipts)): receipt.size for index, receipt in enumerate(receipts)},
        columns=job.survey.drifts(np.add.reduce([receipt.counts for receipt in receipts])),
        seconds=round(time.monotonic() - began, 3),
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        key=folder.key,
    )
    if approve:
        approve(scored)
    with reaching(folder.shown):
        _finished(folder, overwrite)  # the folder may have been filled meanwhile
        folder.release([receipt.draft for receipt in receipts], scored.as_json())
    return scored


def check_output(output: str | PathLike[str], source: Source) -> None:
    """Refuse a folder that no scoring of this source could use, before work that would then be lost."""
    folder = Output.at(output, "")
    with reaching(folder.shown):
        folder.refuse_overlap(source)
        folder.earlier()


def _finished(folder: Output, overwrite: Overwrite) -> Scored | None:
    """The record of this very job, if its scores are there and are not to be replaced. Others' are refused."""
    earlier = folder.earlier()
    if earlier is None or overwrite is True:
        return None
    if earlier.get("key", folder.key) != folder.key or folder.shows_other():
        if overwrite:
            return None
        raise InputError(
            f"The output folder {folder.shown} holds earlier scores, of another model, input or set of columns. "
            "Pass --overwrite to replace them, or name another folder."
        )
    return Scored.from_json(earlier) if earlier and folder.holds(earlier["files"]) else None


def _write_missing(
    job: _Job, pieces: Sequence[Piece], compute: Compute, watcher: Watcher | None
) -> tuple[list[Receipt], int]:
    """Every piece's receipt, in order, and how many rows were already written."""
    with reaching(job.output.shown):
        job.output.begin()
        earlier = {(receipt.start, receipt.rows): receipt for receipt in _sound_receipts(job.output)}
    receipts = [found for piece in pieces if (found := earlier.get((piece.start, piece.source.rows)))]
    missing = [piece for piece in pieces if (piece.start, piece.source.rows) not in earlier]
    done = resumed = sum(receipt.rows for receipt in receipts)
    if resumed:
        log.warning("Resuming: %s of %s rows are already scored.", f"{resumed:,}", f"{job.survey.rows:,}")

    def report(rows: int) -> None:
        nonlocal done
        done += rows
        if watcher:
            watcher("scoring", done, job.survey.rows)

    report(0)
    try:
        receipts += compute.map_pieces(_write, missing, job, lambda _, receipt: report(receipt.rows))
    except OSError:
        with reaching(job.output.shown):
            raise
    return sorted(receipts, key=lambda receipt: receipt.start), resumed


def _sound_receipts(folder: Output) -> Iterator[Receipt]:
    sizes = folder.drafts()
    for saved in folder.receipts():
        with suppress(StoreError):  # its writer was killed midway
            receipt = loads(saved)
            if sizes.get(receipt.draft) == receipt.size:
                yield receipt


def _write(job: _Job, piece: Piece) -> Receipt:
    counts = job.survey.nothing()
    with job.output.draft() as (draft, file):
        with job.sheet.writer(file) as write:
            for start, batch in positioned(piece, job.sheet.inputs):
                for table in job.sheet.tables(batch, job.threads):
                    write(table)
                counts += job.survey.counts(batch, start)
        receipt = Receipt(piece.start, piece.source.rows, draft, file.tell(), counts)
    job.output.sign(piece.start, dumps(receipt))
    return receipt
