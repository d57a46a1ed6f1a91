"""Asking Optuna what to try next. No study is kept: each batch's is made afresh from the results so far."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Lock
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, GPSampler, GridSampler, RandomSampler, TPESampler

from silvics.ensembles.tuning.space import Range, Space

_RANDOM_TRIALS = 7  # before a model of the results takes over: with the untuned trial, the usual first batch
_ASKING = Lock()  # Optuna's verbosity belongs to the whole process


def propose(
    method: str, space: Space, seed: int, past: Sequence[tuple[dict[str, Any], float]], count: int
) -> list[dict[str, Any]]:
    """The next trials' parameters. `past` holds those of each earlier trial, with a value that is better if higher."""
    distributions = {name: _distribution(dimension) for name, dimension in space.items()}
    with _quietly():
        study = optuna.create_study(direction="maximize", sampler=_sampler(method, space, seed))
        for params, value in past:
            drawn = {name: _as_drawn(dimension, params[name]) for name, dimension in space.items()}
            study.add_trial(optuna.trial.create_trial(params=drawn, distributions=distributions, value=value))
        asked = [study.ask(distributions).params for _ in range(count)]
    return [{name: _as_set(dimension, drawn[name]) for name, dimension in space.items()} for drawn in asked]


def _distribution(dimension: Range | list[Any]) -> BaseDistribution:
    """Choices go by their index, since they may be tables or lists."""
    if not isinstance(dimension, Range):
        return CategoricalDistribution(range(len(dimension)))
    if dimension.whole:
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _as_drawn(dimension: Range | list[Any], value: Any) -> Any:
    return value if isinstance(dimension, Range) else list(map(repr, dimension)).index(repr(value))  # 1 is not 1.0


def _as_set(dimension: Range | list[Any], drawn: Any) -> Any:
    return dimension.tidy(drawn) if isinstance(dimension, Range) else dimension[drawn]


def _sampler(method: str, space: Space, seed: int) -> BaseSampler:
    if method == "grid":
        return GridSampler({name: range(len(one)) for name, one in space.items() if isinstance(one, list)}, seed)
    if method == "random":
        return RandomSampler(seed)
    return (GPSampler if method == "gp" else TPESampler)(seed=seed, n_startup_trials=_RANDOM_TRIALS)


@contextmanager
def _quietly() -> Iterator[None]:
    with _ASKING:
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            yield
        finally:
            optuna.logging.set_verbosity(verbosity)
