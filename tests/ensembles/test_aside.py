import os
import subprocess
import sys

import numpy as np
import pytest
from numba import typeof

import silvics
from silvics.ensembles import first_fit
from silvics.ensembles.trees import tiles
from silvics.ensembles.trees.synced import grower

MODULE = """
import numpy as np

from silvics.ensembles.kernels import kernel


@kernel
def last(numbers):
    return numbers[-1]


def blank_call():
    return last, np.empty(0)
"""

SCRIPT = """
import sys

import numpy as np
import slow

from silvics.ensembles.aside import compile_aside

sys.executable = sys.argv[1]
compile_aside(slow.blank_call)
print(slow.last(np.arange(4.0)), len(slow.last.stats.cache_misses))
"""


@pytest.mark.parametrize(
    ("python", "cache", "compiled_here"),
    [(sys.executable, "cache", 0), ("false", "cache", 1), ("", "cache", 1), (sys.executable, "slow.py", 1)],
    ids=["aside", "the other process fails", "no interpreter", "nowhere to write"],
)
def test_a_kernel_is_compiled_aside_or_else_here(tmp_path, python, cache, compiled_here):
    (tmp_path / "slow.py").write_text(MODULE)
    (tmp_path / "script.py").write_text(SCRIPT)
    settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / cache)}
    command = [sys.executable, tmp_path / "script.py", python]
    done = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=120)
    assert done.stdout == f"3.0 {compiled_here}\n"
    assert "Compiling kernels" in done.stderr


def test_the_blank_call_has_the_types_of_a_real_one():
    x = np.random.default_rng(0).normal(size=(200, 3))
    silvics.GradientBoostingRegressor(n_estimators=2).fit(x, x.sum(axis=1))
    advance, *arguments = grower.blank_call()
    assert tuple(map(typeof, arguments)) in advance.signatures


def test_the_stump_leaves_a_real_model_no_scoring_kernel_to_compile():
    first_fit._score_with_a_stump()
    compiled = [*tiles.find_exits.signatures, *tiles.add_values.signatures]
    x = np.random.default_rng(0).normal(size=(200, 3))
    silvics.GradientBoostingRegressor(n_estimators=2).fit(x, x.sum(axis=1)).predict(x)
    assert [*tiles.find_exits.signatures, *tiles.add_values.signatures] == compiled
