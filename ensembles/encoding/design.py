"""From a profile to an encoding: which columns are kept, the features of each, and their bins."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from silvics.ensembles.card import DataSummary
from silvics.ensembles.encoding import values
from silvics.ensembles.encoding.bins import Layout
from silvics.ensembles.encoding.blocks import Block, spans, starts_of
from silvics.ensembles.encoding.census import Counts, Few
from silvics.ensembles.encoding.distributions import Distributions
from silvics.ensembles.encoding.encoded import Encoded
from silvics.ensembles.encoding.encoder import MOST_CODES, Column, Encoder, Feature
from silvics.ensembles.encoding.folds import Folds
from silvics.ensembles.encoding.kinds import Kind
from silvics.ensembles.encoding.passes import threads_for
from silvics.ensembles.encoding.plan import Plan, needed
from silvics.ensembles.encoding.profile import MOST_COUNTED, Profile, profile
from silvics.ensembles.encoding.statistics import Statistics
from silvics.ensembles.encoding.summary import summarise
from silvics.ensembles.encoding.suspects import row_ids
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.encoding.task import class_weights, target_of
from silvics.ensembles.errors import InputError
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.records import record
from silvics.ensembles.settings import AdaBoost, Bagging, Boosting, TreeSettings
from silvics.ensembles.site import Site, gather
from silvics.ensembles.threads import spread

MOST_CATEGORIES = 250_000
_MOST_CELLS = 1 << 22  # in one histogram: very wide tables get fewer bins
_SPARSE_SHARE, _LEAST_SPARSE = 1 / 8, 16
_SMALL_VOCABULARY = 32
_HELD_BACK_SHARE, _HELD_BACK_ROWS = 0.15, 100_000


@record
@dataclass(frozen=True, eq=False)
class Encoding:
    """All that a participant needs to turn rows into codes. `crossed` holds the tables that training rows see."""

    encoder: Encoder
    target: Target
    layout: Layout
    folds: Folds
    crossed: dict[int, np.ndarray]
    class_weights: np.ndarray | None


def design(site: Site, recipe: Recipe, plan: Plan, rows: int) -> tuple[Encoding, DataSummary]:
    """Read the rows once, and again if some column needs target means. Every participant gets the same answer."""
    found, settings = profile(site, recipe, plan, rows), recipe.settings
    if not found.rows:
        raise InputError(
            f"No row has a value of {recipe.target!r} and a weight above zero. Check the data and its filter."
        )
    target, sample = target_of(recipe, found), plan.extended(found.sample[0])
    stated = settings.validation_fraction if isinstance(settings, Boosting) else None
    held_back = stated or min(_HELD_BACK_SHARE, _HELD_BACK_ROWS / found.rows)
    folds = Folds.of(recipe.folding, settings.random_state, held_back, sample)
    numeric = [column.name for column in plan.candidates if column.kind != Kind.CATEGORY]
    distinct = dict(zip(numeric, found.numbers.counts().tolist()))
    nulls = dict(zip(numeric, found.numbers.nulls.tolist())) | {name: c.nulls for name, c in found.categories.items()}
    for name, counts in found.categories.items():
        if counts.labels is None:
            found.categories[name] = Counts.of(sample.column(name)).settled(MOST_COUNTED)
    if recipe.start_from is None:
        ids = set(row_ids(plan.candidates, sample)) - {*(recipe.features or ()), *recipe.derived}
        columns, left_out = _kept(plan.candidates, found, distinct, nulls, ids)
        features, crossed, occurring = _features(site, recipe, plan, columns, Statistics(target, found, folds))
        derived = needed(plan.derived, {*(column.name for column in columns), *filter(None, [recipe.offset])})
        encoder = Encoder(columns, features, derived, plan.order)
    else:
        encoder, crossed, occurring, left_out = recipe.start_from.encoder, {}, {}, {}
    most_bins = settings.max_bins if isinstance(settings, TreeSettings) else MOST_CODES
    bins = min(most_bins, max(8, _MOST_CELLS // len(encoder.features)))
    tables = {at: table for at, table in occurring.items() if len(table) <= bins}
    encoded = Encoded(encoder, sample, crossed, folds.of_rows(sample, found.positions[0]) if crossed else None)
    sampled = _distributions(site, encoder, encoded, len(sample), tables.keys(), bins)
    layout = _layout(encoder, sampled, _listed(encoder, found.numbers, numeric, tables, bins), len(sample))
    if not isinstance(settings, Boosting | AdaBoost) or layout.sparse.sum() < min(_LEAST_SPARSE, len(layout)):
        layout = replace(layout, sparse=np.zeros(len(layout), bool))
    summary = summarise(encoder, target, found, rows, sampled, nulls, plan.left_out | left_out)
    return Encoding(encoder, target, layout, folds, crossed, class_weights(recipe, target, found)), summary


def _kept(
    candidates: Sequence[Column], found: Profile, distinct: dict[str, int], nulls: dict[str, int], ids: set[str]
) -> tuple[tuple[Column, ...], dict[str, str]]:
    """The columns that a tree could learn from, with vocabularies, and the reasons against the others."""
    kept, reasons = [], {}
    for column in candidates:
        counts = found.categories.get(column.name)
        different = distinct[column.name] if counts is None else len(counts.labels or ())
        if different + bool(nulls[column.name]) < 2:
            reasons[column.name] = "one value" if different else "all null"
        elif column.name in ids:
            reasons[column.name] = "a row id, used only if named by --feature"
        elif counts is None:
            kept.append(column)
        elif len(vocabulary := _vocabulary(counts)):
            kept.append(replace(column, vocabulary=vocabulary))
        else:
            reasons[column.name] = "no value repeats"
    if not kept:  # the model is then a constant, but trees need a feature to be built on
        first, counts = candidates[0], found.categories.get(candidates[0].name)
        kept = [first if counts is None else replace(first, vocabulary=(counts.labels or values.distinct([]))[:1])]
        del reasons[first.name]
    return tuple(kept), reasons


def _vocabulary(counts: Counts) -> pa.Array:
    """Of many categories, one seen once says nothing about the next row, so it goes the way of the unseen."""
    assert counts.labels is not None and counts.counts is not None
    if len(counts.labels) <= _SMALL_VOCABULARY:
        return counts.labels
    commonest = np.argsort(-counts.counts, kind="stable")[:MOST_CATEGORIES]
    return values.canonical(counts.labels.take(np.sort(commonest[counts.counts[commonest] > 1])))


def _features(
    site: Site, recipe: Recipe, plan: Plan, columns: Sequence[Column], statistics: Statistics
) -> tuple[tuple[Feature, ...], dict[int, np.ndarray], dict[int, np.ndarray]]:
    """The features, the tables by fold of the means, and the values that training rows look up in means and counts.

    Large ensembles gain from a target mean early, but not from a share for each of many classes, which would crowd out
    the other columns. A lone tree is easier to read with the categories themselves.
    """
    is_large = isinstance(recipe.settings, Boosting | Bagging)
    sets_up_to = 32 if is_large else MOST_CODES
    means_above = 8 if is_large and len(statistics.target.classes or ()) <= 2 else sets_up_to
    wide = [column for column in columns if len(column.vocabulary or ()) > means_above]
    means = dict(zip((column.name for column in wide), statistics.means(site, plan, wide)))
    found, features, crossed, occurring = statistics.profile, [], {}, {}
    for index, column in enumerate(columns):
        name = column.name
        if column.vocabulary is None:
            parts = values.calendar_parts(column.kind)
            varied = [part for part in parts if _varies(values.calendar(found.sample[0].column(name), part))]
            features += [Feature(name, index), *(Feature(f"{name} ({part})", index, part) for part in varied)]
        elif len(column.vocabulary) <= sets_up_to:
            features.append(Feature(name, index, "category"))
        for mean in means.get(name, ()):
            crossed[len(features)], occurring[len(features)] = mean.crossed, mean.crossed[mean.occurs]
            features.append(Feature(f"{name} ({mean.label})", index, "mean", mean.table))
        if name in means:
            counts = _counts(found.categories[name], column)
            occurring[len(features)] = counts[means[name][0].occurs.any(axis=0)]
            features.append(Feature(f"{name} (count)", index, "count", counts))
    return tuple(features), crossed, occurring


def _varies(numbers: np.ndarray) -> bool:
    return len(np.unique(numbers[~np.isnan(numbers)])) > 1


def _counts(counts: Counts, column: Column) -> np.ndarray:
    """Nulls and unseen categories count as the rarest."""
    assert counts.counts is not None
    whole = column.vocabulary is counts.labels
    return np.append(counts.counts if whole else counts.counts[values.codes(column.vocabulary, counts.labels)], 0.0)


def _distributions(
    site: Site, encoder: Encoder, sample: Encoded, rows: int, listed: Container[int], bins: int
) -> Distributions:
    """Of the features that are neither categories nor listed. Each participant sorts only a share of the sample."""
    features = np.flatnonzero([not (f.categorical or at in listed) for at, f in enumerate(encoder.features)])
    own = sample.runs(features)[site.group.rank :: site.group.size]
    threads = threads_for(rows, encoder.columns, site.threads)
    found = spread(lambda run: Distributions.of(sample.thin_block(run), bins), own, threads)
    return Distributions.joined(gather(site.group, Distributions.joined(found)))


def _listed(encoder: Encoder, few: Few, numeric: list[str], tables: dict[int, np.ndarray], bins: int) -> Distributions:
    """A feature with few values is cut by all of them, so that one that the sample missed still has its bin."""
    places: dict[str | None, int] = {numeric[at]: at for at in np.flatnonzero(few.counts() <= bins).tolist()}
    columns = np.array([places.get(name, -1) for name in encoder.value_columns])
    features = np.flatnonzero(columns >= 0)
    starts, sizes = few.distinct.starts[columns[features]], few.distinct.sizes[columns[features]]
    blocks = [Block.packed(features, sizes, few.distinct.values[spans(starts, sizes)])]
    blocks += [Block.of_tables(tables)] if tables else []
    return Distributions.joined([Distributions.of(block, bins) for block in blocks])


def _layout(encoder: Encoder, sampled: Distributions, listed: Distributions, rows: int) -> Layout:
    """Each feature's edges are a run of one pool: those between categories, then the sampled, then the listed."""
    categorical = np.array([feature.categorical for feature in encoder.features])
    pool, starts, counts = np.arange(MOST_CODES) + 0.5, *np.zeros((2, len(categorical)), np.int64)
    counts[categorical] = [max(len(encoder.tables[at]) - 2, 0) for at in np.flatnonzero(categorical).tolist()]
    for found in sampled, listed:
        starts[found.features], counts[found.features] = len(pool) + starts_of(found.edge_counts), found.edge_counts
        pool = np.concatenate([pool, found.edges])
    sparse = np.zeros(len(categorical), bool)
    sparse[sampled.features] = rows - sampled.zeros <= _SPARSE_SHARE * rows
    return Layout(np.append(0, counts.cumsum()), pool[spans(starts, counts)], categorical, sparse)
