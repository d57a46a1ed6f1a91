"""The store, in terms of the public model."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from silvics import store
from silvics.arguments import public_methods
from silvics.store import Version

if TYPE_CHECKING:  # listing and promoting do without the engine, which is slow to import
    from silvics.ensembles.model import Model as PlainModel
    from silvics.models import Model


@public_methods
class Store(store.Store):
    __doc__ = store.Store.__doc__

    def publish(
        self,
        name: str,
        model: Any,
        *,
        test: Any = None,
        lineage: Mapping[str, Any] | None = None,
        attachments: Mapping[str, bytes] | None = None,
        tags: Mapping[str, Any] | None = None,
        why: str = "",
        operation: str | None = None,
    ) -> Version:
        """Add a model, or a fitted estimator's, as the next version.

        Given labelled `test` rows, it is measured on them, and the version keeps what its report needs.
        `lineage` may be large, and `tags` are a few small values that come with every listing.
        """
        from silvics.models import as_model

        model = as_model(model)
        plain, study = (model.plain, {}) if test is None else _tested(model.plain, test)
        own = model.belongings
        return super().publish(
            name,
            plain,
            lineage={**own.get("lineage", {}), **(lineage or {})},
            attachments={**study, **own.get("attachments", {}), **(attachments or {})},
            tags={**own.get("tags", {}), **(tags or {})},
            why=why,
            operation=operation,
        )

    def load(self, reference: str | Version, *, serving: bool = False) -> "Model":  # type: ignore[override]
        """The model at `name:3` or `name@alias`, or the newest of a bare `name`.

        For `serving`, a bare name is refused once it has an alias, since its newest version may have failed its gate.
        """
        from silvics.models import Model

        version = self.resolve(reference, serving=serving)
        model = Model(super().load(version), str(version))
        model.stored = (self, version)
        return model


StoreLike = Store | str | os.PathLike[str] | None


def as_store(given: StoreLike) -> Store:
    return given if isinstance(given, Store) else Store(given)


def _tested(model: "PlainModel", test: Any) -> "tuple[PlainModel, dict[str, bytes]]":
    """The model with its metrics on these rows, and the attachment that its report is made from."""
    from silvics.cluster.compute import Compute
    from silvics.cluster.evaluation import evaluate
    from silvics.cluster.sources import open_source
    from silvics.flows import stages

    source, compute = open_source(test, like=model), Compute()
    evaluation = evaluate(model, source, compute)
    model = stages.measured(model, {"test": evaluation.metrics})
    return model, stages.studied(model, source, "test", compute, evaluation=evaluation)
