"""Importing this loads every learner's kernels, so that workers forked afterwards start at once."""

from recipes import RECIPES, undisturbed

from silvics.cluster.version import version

version()
for learner in RECIPES:
    undisturbed(learner)
