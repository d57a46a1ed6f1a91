"""A run's outcome as a short table, with the commands to try next."""

import os
import shlex
from typing import Any

from silvics.flows.outcome import Outcome, Result
from silvics.reports.lineup import lineup_text
from silvics.reports.metrics import HEADLINE_METRICS
from silvics.reports.search import search_text
from silvics.reports.text import counted, interval_text, lines, paragraphs, safe, table, warnings_text
from silvics.store import Store


def rows_of(outcome: Outcome) -> list[dict[str, Any]]:
    return [_row(result) for result in outcome.models]


def _row(result: Result) -> dict[str, Any]:
    version = result.version
    train, test = (version.metrics.get(split, {}) for split in ("train", "test"))
    row: dict[str, Any] = {"model": str(version), "kind": version.learner}
    for place, name in enumerate(name for name in HEADLINE_METRICS if name in test):
        if place:
            row[name] = test[name]
        else:
            interval = interval_text(version.tags["test"]["intervals"].get(name))
            row |= {f"train {name}": train.get(name), f"test {name}": test[name], "95% interval": interval}
    return row | {"outcome": result.decision.outcome}


def render(outcome: Outcome) -> str:
    rows = rows_of(outcome)
    header = [*dict.fromkeys(name for row in rows for name in row if name != "outcome"), "outcome"]
    reasons = [f"{result.version}: {result.decision.reason}" for result in outcome.models if result.decision.reason]
    if scored := outcome.scoring:
        counts = f"{counted(scored['rows'], 'row')} by {scored['version']}"
        reasons.append(f"Scores of {counts} are in {_near(scored['output'])}")
    if outcome.report:
        reasons.append(f"The report is {_near(outcome.report)}")
    return paragraphs(
        table(header, [[row.get(name) for name in header] for row in rows]),
        *(f"{result.version}: {search_text(result.search)}" for result in outcome.models if result.search),
        *(f"{result.version}:\n{lineup_text(result.card)}" for result in outcome.models if result.card),
        lines(reasons),
        warnings_text(outcome.warnings),
        _next_commands(outcome),
    )


def _near(path: str) -> str:
    """A path from the working folder, if it lies inside it."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def _kept_holders(outcome: Outcome) -> list[str]:
    rejected = [result for result in outcome.models if result.decision.outcome == "rejected"]
    return [f"{result.version.name}:{result.decision.holder}" for result in rejected if result.decision.holder]


def _next_commands(outcome: Outcome) -> str:
    if not outcome.models or outcome.data is None:
        return ""
    versions = [str(result.version) for result in outcome.models]
    scorer = outcome.scoring["version"] if outcome.scoring else versions[-1]
    commands = [["models", "list"], ["models", "show", scorer if scorer in versions else versions[-1]]]
    if len(rivals := [*_kept_holders(outcome), *versions]) > 1:
        commands.append(["models", "compare", *rivals])
    commands.append(["score", scorer, _near(outcome.data), "--output", "my-scores"])
    store = [] if outcome.store == Store().url else ["--store", _near(outcome.store)]
    return "\n".join(["Next:", *(f"  {safe(shlex.join(['silvics', *words, *store]))}" for words in commands)])
