"""A search in words: the pick beside the top scorer, and what the choice rests on."""

from collections import Counter

from silvics.cluster.evaluation import Evaluation
from silvics.ensembles.tuning.findings import ZONES, Findings, Trial
from silvics.reports.text import Text, cell, counted, interval_text, paragraphs, safe, table

_METHODS = {"tpe": "TPE", "gp": "Gaussian-process", "grid": "Grid", "random": "Random"}


def headline(findings: Findings) -> str:
    zones, pruned = Counter(map(findings.zone, findings.trials)), sum(trial.pruned for trial in findings.trials)
    search = f"{_METHODS[findings.method]} search" + (f" on {findings.folds} folds" if findings.folds else "")
    trials = counted(len(findings.trials), "trial") + (f" ({pruned:,} pruned)" if pruned else "")
    return f"{search}, {trials}: {', '.join(f'{zones[zone]:,} {zone}' for zone in ZONES)}."


def verdict(findings: Findings) -> str:
    """Which trial was picked and why, and what that cost against the top scorer."""
    rule, picked, top = findings.rule, findings.picked, findings.top
    lead = f"{_caveat(findings)}Picked trial {picked.number}{' (the untuned settings)' * picked.untuned}"
    if rule.averaged:
        return f"{lead}, the top scorer: averaged trees fit their rows by design, so no gap counts."
    if picked is top:
        gap = ", although it overfits" if findings.sweet_spot and rule.excess(top.score) else ""
        return f"{lead}, the top scorer{gap}."
    why = "the best within its tolerance" if findings.sweet_spot else "the best once its excess is charged to it"
    if picked.untuned and rule.untuned_gap is not None:
        why = "which no trial within that gap beats by more than chance"
    return (
        f"{lead}, {why}. The top scorer, trial {top.number}, validates"
        f" {cell(findings.difference)} better in {rule.metric} with a gap of {cell(rule.gap(top.score))}."
        ' To take it instead, set pick to "best".'
    )


def _caveat(findings: Findings) -> str:
    if (gap := findings.rule.untuned_gap) is not None:
        return (
            "No trial within the usual tolerance validates as well as the untuned settings,"
            f" so their gap of {cell(gap)} is allowed. "
        )
    return "" if findings.sweet_spot else "No trial qualifies for the sweet spot: every gap is beyond its tolerance. "


def search_text(findings: Findings) -> Text:
    metric, shown = findings.rule.metric, {"picked": findings.picked, "top scorer": findings.top}
    for role, trial in (("sweet spot", findings.sweet_spot), ("untuned", findings.untuned)):
        if trial is not None and trial is not findings.picked:
            shown[role] = trial
    header = ["", "trial", f"train {metric}", f"valid {metric}", "gap", "tolerance", "zone"]
    scores = table(header, [[role, *_scores(findings, trial)] for role, trial in shown.items()])
    tuned = {role: trial.params for role, trial in shown.items() if not trial.untuned}
    rows = [[name, *(str(params[name]) for params in tuned.values())] for name in next(iter(tuned.values()), ())]
    params = table(["parameter", *tuned], rows) if rows else ""
    return paragraphs(headline(findings), scores, params, safe(verdict(findings)))


def _scores(findings: Findings, trial: Trial) -> list[object]:
    row = findings.row(trial)
    return [row[name] for name in ("number", "train", "valid", "gap", "tolerance", "zone")]


def tested_text(findings: Findings, test: Evaluation) -> str:
    metric, rows = findings.rule.metric, counted(test.rows, "test row")
    if metric not in test.metrics:
        return f"The {rows} are too few, or too alike, to measure {metric}."
    interval = interval_text(test.intervals.get(metric))
    figure = f"On {rows} that the search never saw, {metric} is {cell(test.metrics[metric])}"
    return figure + (f" (95% interval {interval})." if interval else ".")
