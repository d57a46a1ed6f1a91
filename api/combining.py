"""Combining trained models in one call."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from silvics.cluster.compute import Compute
from silvics.cluster.sources import Reading
from silvics.ensembles.combining.choosing import Pool
from silvics.ensembles.combining.method import Method
from silvics.ensembles.errors import InputError
from silvics.flows import combining
from silvics.flows.members import Member
from silvics.models import Model, plain_model
from silvics.store import Version
from silvics.stores import Store

if TYPE_CHECKING:
    from distributed import Client


def members_of(models: Iterable[Any] | Mapping[str, Any], store: Store) -> list[Member]:
    if isinstance(models, str) or not isinstance(models, Iterable):
        raise InputError("An ensemble takes several models. Give a list of them, or of references such as 'late:3'.")
    named = models.items() if isinstance(models, Mapping) else ((None, model) for model in models)
    members: dict[str, Member] = {}
    for place, (name, model) in enumerate(named, 1):
        model = store.load(model) if isinstance(model, str | Version) else model
        plain, stored = plain_model(model), model.stored if isinstance(model, Model) else None
        name = str(name or (stored and stored[1]) or f"{plain.card.learner} {place}")
        if name in members:
            raise InputError(f"{name} is among the members twice. Name each model once.")
        members[name] = Member(name, plain, stored[0].lineage(stored[1]) if stored else {})
    return list(members.values())


def pool_of(members: Sequence[Member], method: Method) -> Pool:
    return Pool({member.name: member.model for member in members}, method)


def combined(
    pool: Pool,
    members: Sequence[Member],
    data: Any,
    test: Any,
    key: str | None,
    reading: Reading | None,
    compute: Compute,
) -> combining.Combined:
    keys = [key, *(member.seen.column for member in members if member.seen.by == "key")]
    selection, held = (
        None if rows is None else Model(pool.average).source(rows, reading, compute.client, keys)
        for rows in (data, test)
    )
    if selection is None:
        raise InputError("There are no rows to select members on. Give labelled data that none of them trained on.")
    return combining.combine(pool, members, selection, held, compute, key)


def combine(
    models: Iterable[Any] | Mapping[str, Any],
    data: Any,
    method: str = "greedy",
    *,
    test: Any = None,
    size: int | None = None,
    neighbours: int | None = None,
    max_rows: int | None = None,
    metric: str = "loss",
    key: str | None = None,
    store: Store | str | os.PathLike[str] | None = None,
    reading: Reading | None = None,
    client: "Client | None" = None,
    threads: int | None = None,
) -> Model:
    """One model from several, which may be named in a dict, or be references in `store`. Nothing is published.

    `data` holds labelled rows that no member trained on. Half select the members and half test the result, with the
    rows of one `key` on one side, unless `test` gives others. `describe()` shows each member beside the ensemble.
    """
    chosen = Method(method, size, neighbours, max_rows, metric)
    members = members_of(models, store if isinstance(store, Store) else Store(store))
    return Model(combined(pool_of(members, chosen), members, data, test, key, reading, Compute(client, threads)).model)
