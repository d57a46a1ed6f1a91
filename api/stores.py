"""The store, in terms of the public model."""

from typing import TYPE_CHECKING, Any

from silvics import store
from silvics.store import Version

if TYPE_CHECKING:
    from silvics.models import Model


class Store(store.Store):
    __doc__ = store.Store.__doc__

    def publish(self, name: str, model: Any, *, test: Any = None, **options: Any) -> Version:
        """Add a model, or a fitted estimator's, as the next version.

        Given labelled `test` rows, it is measured on them, and the version keeps what its report needs.
        The other options are `lineage`, `attachments`, `tags`, `why` and `operation`.
        """
        from silvics.models import Model, plain_model

        for kind, own in getattr(model, "belongings", {}).items():  # a search's trials, plots and hold-out
            options[kind] = {**own, **(options.get(kind) or {})}
        plain = plain_model(model)
        if test is not None:
            from silvics.cluster.compute import Compute
            from silvics.cluster.evaluation import evaluate
            from silvics.flows import stages

            source, compute = Model(plain).source(test), Compute()
            evaluation = evaluate(plain, source, compute)
            plain = stages.measured(plain, {"test": evaluation.metrics})
            study = stages.studied(plain, source, "test", compute, evaluation=evaluation)
            options["attachments"] = {**study, **(options.get("attachments") or {})}
        return super().publish(name, plain, **options)

    def load(self, reference: str | Version) -> "Model":  # type: ignore[override]
        """The model at `name:3` or `name@alias`, or the newest of a bare `name`."""
        from silvics.models import Model

        version = self.resolve(reference)
        model = Model(super().load(version), str(version))
        model.stored = (self, version)
        return model
