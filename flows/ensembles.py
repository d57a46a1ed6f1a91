"""A job's ensembles. Half of the held-out rows select their members, and the other half tests all the job's models."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from silvics.cluster import combining
from silvics.cluster.evaluation import Evaluation
from silvics.ensembles.combining.choosing import Pool, refitted
from silvics.ensembles.data import Source
from silvics.ensembles.errors import InputError
from silvics.ensembles.model import Model
from silvics.flows.candidates import Candidate, Context, key_of
from silvics.flows.lineage import Trained, files_of, files_of_all
from silvics.flows.members import halve, unseen
from silvics.flows.models import Single
from silvics.flows.seen import seen_by_all
from silvics.flows.split import Split
from silvics.flows.trials import train_trials


def candidates_of(split: Split, context: Context) -> list[Candidate]:
    """The job's models, and then its ensembles."""
    job, data = context.job, context.data
    if not job.ensembles:
        return [Single(name, split, context) for name in job.models]
    selection, test, seen = halve(split.test, split.seen, data.target, data.task, context.compute, split.folding.gap)
    split = replace(split, test=test)
    models = {name: Single(name, split, context) for name in job.models}
    combined = replace(split, seen=seen) if split.refit is None else split
    return [*models.values(), *(Ensemble(name, combined, context, selection, models) for name in job.ensembles)]


class Ensemble(Candidate):
    """Of some of the job's `models`, of their searches' best trials, and of stored versions."""

    def __init__(
        self, name: str, split: Split, context: Context, selection: Source, models: Mapping[str, Single]
    ) -> None:
        self.section = context.job.ensembles[name]
        references = dict.fromkeys(self.section.members or models)
        self.own = [models[reference] for reference in references if reference in models]
        self.outside = [_stored_member(reference, context) for reference in references if reference not in models]
        unproven = [member for member in self.outside if member.model.card.data_fingerprint != split.train.fingerprint]
        self.selection, test = (unseen(unproven, rows, context.compute) for rows in (selection, split.test))
        seen = seen_by_all([split.seen, *(member.seen for member in self.outside)])
        super().__init__(name, replace(split, test=test, seen=seen), context)

    @cached_property
    def key(self) -> str:
        rows = [source.fingerprint for source in (self.selection, self.split.test)]
        members = [*(candidate.key for candidate in self.own), *(member.name for member in self.outside)]
        return key_of(rows, members, self.section.model_dump())

    def _members(self, final: bool) -> dict[str, Model]:
        members, compute = {}, self.context.compute
        rows = self.split.final if final else self.split.train
        for candidate in self.own:
            members[candidate.name] = candidate.final if final else candidate.tested
            if self.section.trials and (findings := candidate.findings):
                trials = train_trials(candidate.recipe, findings, self.section.trials, rows, compute, self._watcher)
                members |= {f"{candidate.name} {name}": model for name, model in trials.items()}
        return members | {member.name: member.model for member in self.outside}

    @cached_property
    def _fitted(self) -> tuple[Model, Evaluation]:
        pool, split = Pool(self._members(final=False), self.section.combining), self.split
        self._watcher("combining", 0, 1)
        return combining.combine(pool, self.selection, split.test, self.context.compute, key=split.folding.key)

    def _refitted(self) -> Model:
        return refitted(self.tested, self._members(final=True))

    def _lineage(self) -> dict[str, Any]:
        earlier = [file for candidate in self.own if candidate.start for file in candidate.start.files]
        files = files_of_all([earlier + files_of(self.split.final), *(member.files for member in self.outside)])
        names = [*(candidate.name for candidate in self.own), *(member.name for member in self.outside)]
        return {"members": names, "files": files, "selection_files": files_of(self.selection)}


def _stored_member(reference: str, context: Context) -> Trained:
    member, wanted = Trained.stored(context.store, context.store.resolve(reference, serving=True)), context.data.target
    if (target := member.model.target.name) != wanted:
        raise InputError(f"{member.name} predicts {target!r}, and this job {wanted!r}. Take it out of members.")
    return member
