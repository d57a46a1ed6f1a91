"""Combining trained models in one call."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from silvics.arguments import public
from silvics.cluster.compute import Compute
from silvics.cluster.sources import Reading, open_source
from silvics.ensembles.combining.choosing import Pool
from silvics.ensembles.combining.method import Method
from silvics.ensembles.data import Source
from silvics.ensembles.errors import InputError
from silvics.flows import combining
from silvics.flows.lineage import Trained
from silvics.models import Model, as_model
from silvics.reports.lineup import lineup_text
from silvics.reports.text import paragraphs, safe
from silvics.store import Version
from silvics.stores import Store, StoreLike, as_store

if TYPE_CHECKING:
    from distributed import Client


class CombinedModel(Model):
    """A store keeps with it which rows it has seen. A pickled copy forgets them."""

    belongings: Mapping[str, Any] = MappingProxyType({})

    @staticmethod
    def of(made: combining.Combined) -> "CombinedModel":
        model = CombinedModel(made.model)
        model.belongings = {"lineage": made.lineage}
        return model

    def __repr__(self) -> str:
        return str(paragraphs(lineup_text(self.plain.card), *map(safe, self.plain.card.notes)))


def members_of(models: Iterable[Any] | Mapping[str, Any], store: Store) -> list[Trained]:
    if isinstance(models, str) or not isinstance(models, Iterable):
        raise InputError("An ensemble takes several models. Give a list of them, or of references such as 'late:3'.")
    named = models.items() if isinstance(models, Mapping) else ((None, model) for model in models)
    members: dict[str, Trained] = {}
    for place, (name, model) in enumerate(named, 1):
        model = store.load(model) if isinstance(model, str | Version) else as_model(model)
        plain, stored = model.plain, model.stored
        name = str(name or (stored and stored[1]) or f"{plain.card.learner} {place}")
        if name in members:
            raise InputError(f"{name} is among the members twice. Name each model once.")
        lineage = stored[0].lineage(stored[1]) if stored else model.belongings.get("lineage", {})
        members[name] = Trained(name, plain, lineage)
    return list(members.values())


def pool_of(members: Sequence[Trained], method: Method) -> Pool:
    return Pool({member.name: member.model for member in members}, method)


def _opened(rows: Any, like: Model, reading: Reading | None, compute: Compute, keys: list[str | None]) -> Source:
    if isinstance(rows, tuple) and len(rows) == 2 and not isinstance(rows[0], str | os.PathLike):
        return open_source(rows[0], like=like.plain, beside={like.target: rows[1]}, client=compute.client)
    return like.source(rows, reading, compute.client, keys)


def combined(
    pool: Pool,
    members: Sequence[Trained],
    data: Any,
    test: Any,
    key: str | None,
    reading: Reading | None,
    compute: Compute,
) -> combining.Combined:
    keys = [key, *(member.seen.column for member in members if member.seen.by == "key")]
    selection, held = (
        None if rows is None else _opened(rows, Model(pool.average), reading, compute, keys) for rows in (data, test)
    )
    if selection is None:
        raise InputError("There are no rows to select members on. Give labelled data that none of them trained on.")
    return combining.combine(pool, members, selection, held, compute, key)


@public
def combine(
    models: Any,
    data: Any,
    method: str = "greedy",
    *,
    test: Any = None,
    size: int | None = None,
    neighbours: int | None = None,
    max_rows: int | None = None,
    metric: str = "loss",
    key: str | None = None,
    store: StoreLike = None,
    reading: Reading | None = None,
    client: "Client | None" = None,
    threads: int | None = None,
) -> CombinedModel:
    """One model from several, which may be named in a dict, or be references in `store`. Nothing is published.

    `data` is labelled rows that no member trained on, or a pair (X, y). Half select the members and half test the
    result, with the rows of one `key` on one side, unless `test` gives others. It prints with its members beside it.
    """
    chosen = Method(method, size, neighbours, max_rows, metric)
    members = members_of(models, as_store(store))
    made = combined(pool_of(members, chosen), members, data, test, key, reading, Compute(client, threads))
    for note in made.model.card.notes:
        if note.startswith("Warning: "):
            warnings.warn(note.removeprefix("Warning: "), stacklevel=3)
    return CombinedModel.of(made)
