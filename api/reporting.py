"""Reports in one call."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from silvics.arguments import public
from silvics.cluster.compute import Compute
from silvics.cluster.evaluation import evaluate
from silvics.cluster.sources import Reading
from silvics.ensembles.errors import InputError
from silvics.ensembles.records import dumps
from silvics.models import Model, as_model
from silvics.reports.files import PAGES, format_of, write
from silvics.reports.page import page
from silvics.reports.subjects import Subject
from silvics.stores import StoreLike, as_store
from silvics.views import Report

if TYPE_CHECKING:
    from distributed import Client


@public
def report(
    models: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    data: Any = None,
    key: str | None = None,
    store: StoreLike = None,
    reading: Reading | None = None,
    client: "Client | None" = None,
    threads: int | None = None,
) -> Report:
    """One self-contained HTML page on a model, or on several side by side, also written to any `output`.

    A reference such as `late@production` brings what the store knows of that version. With labelled `data`, the models
    are measured afresh, and intervals treat the rows of one `key` as one draw.
    """
    if output is not None:
        format_of(output, PAGES)
    several = isinstance(models, Iterable) and not isinstance(models, str)
    subjects = [_subject(model, store) for model in (models if several else [models])]
    if not subjects:
        raise InputError("A report needs a model. Give one or more.")
    if data is not None:
        compute = Compute(client, threads)
        for place, subject in enumerate(subjects):
            source = Model(subject.model).source(data, reading, client, [key])
            subjects[place] = subject.measured(source, compute, evaluate(subject.model, source, compute, key=key))
    html = page(subjects)
    if output is not None:
        write(output, html.encode())
    return Report(html)


def _subject(model: Any, store: StoreLike) -> Subject:
    if isinstance(model, str):
        store = as_store(store)
        return Subject.stored(store, store.resolve(model))
    model = as_model(model)
    if model.stored:
        return Subject.stored(*model.stored)
    label = model.label or f"{model.plain.card.learner} {model.fingerprint[:8]}"
    return Subject(label, model.plain, len(dumps(model.plain)))
