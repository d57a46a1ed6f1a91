"""A fit from raw rows to a model: design an encoding, bin the rows, and hand them to a learner."""

from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any, cast

from silvics.ensembles.card import Card
from silvics.ensembles.continuing import completed
from silvics.ensembles.data import Source
from silvics.ensembles.digests import digest
from silvics.ensembles.encoding.design import design
from silvics.ensembles.encoding.encoder import require_column
from silvics.ensembles.encoding.kinds import check_kind, usable_kind
from silvics.ensembles.encoding.plan import plan
from silvics.ensembles.encoding.profile import sample_rows
from silvics.ensembles.encoding.table import BYTES_A_ROW, Table, shard_of
from silvics.ensembles.errors import InputError
from silvics.ensembles.learners.learner import Learner
from silvics.ensembles.model import Model
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.settings import AdaBoost, Boosting, Tree
from silvics.ensembles.site import Site
from silvics.ensembles.trees.ensemble import TreeEnsemble

MOST_ROWS = 2**32 - 1
_PIECE_CELLS = 1 << 26
_SPARSE_CELL_COST = 8


class Fit:
    """The program of a fit. It holds no rows: part 0 of a site's pieces is `source`, and part 1 is `valid`."""

    def __init__(self, recipe: Recipe, source: Source, valid: Source | None = None) -> None:
        _check_boosting_only(recipe, valid is not None)
        recipe = completed(recipe, source.schema)
        self.recipe, self.settings, self.rows, self.has_valid = recipe, recipe.settings, source.rows, valid is not None
        if not 0 < self.rows <= MOST_ROWS:
            raise InputError(
                f"The data has {self.rows:,} rows, and training takes 1 to {MOST_ROWS:,}. Check its path and filter."
            )
        self.plan = plan(recipe, source.schema)
        # What a row costs, as so many dense columns. Only boosting and AdaBoost keep a sparse matrix sparse.
        stored = getattr(source, "stored_a_row", None) if isinstance(self.settings, Boosting | AdaBoost) else None
        self.width = min(len(self.plan.candidates), _SPARSE_CELL_COST * (stored or MOST_ROWS))
        if valid is not None:
            self._check_valid(source, valid)

    def _check_valid(self, source: Source, valid: Source) -> None:
        if not valid.rows:
            raise InputError("The validation data has no rows. Check its path, or leave it out.")
        optional = {self.recipe.weight, self.recipe.folding.key, self.recipe.folding.time} - set(self.plan.order)
        for name in set(self.plan.reads) - optional:
            found = require_column(valid.schema, name, "Add it to the validation data.")
            if (kind := usable_kind(source.schema.field(name).type)) is not None:
                check_kind(name, found.type, kind)

    @property
    def learner(self) -> Learner:
        module = "forest" if isinstance(self.settings, Tree) else self.settings.kind
        return cast(Learner, import_module(f"silvics.ensembles.learners.{module}"))

    @property
    def key(self) -> str:
        return digest(self.recipe)

    @property
    def piece_rows(self) -> int:
        return min(max(_PIECE_CELLS // self.width, 1 << 16), 1 << 21)

    @property
    def bytes_per_row(self) -> int:
        """Before the data is read, when neither the classes nor the features made from each column are known."""
        return self._bytes_per_row(self.width, 1)

    def _bytes_per_row(self, features: int, outputs: int) -> int:
        further = 16 * (outputs - 1) * isinstance(self.settings, Boosting)  # a margin and a pair for each class
        return BYTES_A_ROW + features + self.learner.bytes_per_row(self.settings, features) + further

    @property
    def least_memory(self) -> int:
        """The sample in its three forms, and room for batches and a few histograms."""
        features = min(len(self.plan.candidates), 1024)
        return 24 * min(self.rows, sample_rows(features)) * features + (32 << 20)

    def __call__(self, site: Site) -> None:
        self.learner.train(site, self.table(site), self.settings)

    def table(self, site: Site) -> Table:
        """This participant's rows, binned."""
        boosts = isinstance(self.settings, Boosting) and not self.settings.by_xgboost
        if site.threads > 1 and (boosts or isinstance(self.settings, AdaBoost)):
            from silvics.ensembles.first_fit import compile_ahead

            compile_ahead()
        if "summary" in site.journal:
            encoding, summary = site.journal["encoding"], site.journal["summary"]
        else:
            encoding, summary = design(site, self.recipe, self.plan, self.rows)
            if site.group.rank == 0:
                site.record("encoding", encoding)
                site.record("summary", summary)
        start = self.recipe.start_from
        continued = None if start is None else cast(TreeEnsemble, start.predictor)
        classes, made = len(encoding.target.classes or ()), len(encoding.layout) - len(encoding.encoder.columns)
        size = self._bytes_per_row(self.width + made, classes if classes > 2 else 1)
        shards = [shard_of(site, piece, self.plan, encoding, continued, size) for piece in site.pieces]
        return Table(encoding, summary, shards, self.rows, self.has_valid, continued)

    def assemble(self, journal: Mapping[str, Any]) -> Model:
        encoding, start = journal["encoding"], self.recipe.start_from
        learnt = self.learner.assemble(journal, encoding, self.settings)
        target, predictor = encoding.target, learnt.predictor
        if learnt.loss_parameter is not None:
            target = replace(target, loss_parameter=learnt.loss_parameter)
        if start is not None:
            predictor = _extended(cast(TreeEnsemble, start.predictor), cast(TreeEnsemble, predictor))
        params = self.settings.model_dump() | learnt.params
        card = Card(
            self.settings.kind,
            params,
            journal["summary"],
            metrics=learnt.metrics,
            curves=learnt.curves,
            notes=learnt.notes,
        )
        return Model(encoding.encoder, target, predictor, card)


def _extended(first: TreeEnsemble, more: TreeEnsemble) -> TreeEnsemble:
    return replace(first, trees=first.trees.joined([first.trees, more.trees]))


def _check_boosting_only(recipe: Recipe, has_valid: bool) -> None:
    start, settings = recipe.start_from, recipe.settings
    if not isinstance(settings, Boosting):
        given = {"An offset": recipe.offset, "Going on from a model": start, "Validation data": has_valid or None}
        for what, value in given.items():
            if value is not None:
                raise InputError(f"{what} only applies to boosting. Leave it out, or pass --model boosting.")
