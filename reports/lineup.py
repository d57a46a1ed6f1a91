"""A combined model beside its members, and whether combining them helped."""

from typing import TYPE_CHECKING, Any

from silvics.reports.metrics import HEADLINE_METRICS
from silvics.reports.text import cell, counted, paragraphs, safe, table

if TYPE_CHECKING:
    from silvics.ensembles.card import Card, Lineup


def helped(lineup: "Lineup") -> bool:
    """Whether the ensemble beats its best member on the test rows by more than chance."""
    return lineup.gain is not None and lineup.gain[0] > 0 and not _alone(lineup)


def _alone(lineup: "Lineup") -> str | None:
    return next((member.name for member in lineup.members if member.weight == 1), None)


def verdict(lineup: "Lineup", test: dict[str, float]) -> str:
    best, metric = lineup.members[lineup.best], lineup.metric
    if alone := _alone(lineup):
        return f"Combining did not help: the selection kept {alone} alone. Use that model."
    if lineup.gain is None:
        return f"The test rows are too few to tell by {metric} whether combining helped. Give more."
    low, gain, high = lineup.gain
    figures = f"test {metric} {cell(test[metric])} against {cell(best.test[metric])} for {best.name}, the best member"
    interval = f"a gain of {low:.2g} to {high:.2g}"
    if helped(lineup):
        return f"Combining helped: {figures}, {interval}."
    if gain > 0:
        return f"Combining did not clearly help: {figures}, {interval}, which may be chance. That model is simpler."
    return f"Combining did not help: {figures}. Use that model."


def lineup_data(card: "Card") -> dict[str, Any] | None:
    """For JSON."""
    if (lineup := card.lineup) is None:
        return None
    gain = lineup.gain and dict(zip(("low", "value", "high"), lineup.gain))
    found = {"best": lineup.members[lineup.best].name, "gain": gain, "helped": helped(lineup)}
    return vars(lineup) | found | {"verdict": verdict(lineup, card.metrics.get("test", {}))}


def lineup_text(card: "Card") -> str:
    if (lineup := card.lineup) is None:
        return ""
    test = card.metrics.get("test", {})
    names = [name for name in dict.fromkeys([lineup.metric, *HEADLINE_METRICS]) if name in test]
    header = ["member", "kind", "weight", f"selection {lineup.metric}", *(f"test {name}" for name in names)]
    rows = [[m.name, m.learner, m.weight, m.selection, *map(m.test.get, names)] for m in lineup.members]
    ensemble = ["the ensemble", card.params.get("method"), None, None, *map(test.get, names)]
    about = f"Selected on {counted(lineup.selection_rows, 'row')}, and tested on {lineup.test_rows:,} others."
    if lineup.carries_rows:
        about += " The model carries the selection rows, as bin codes and each member's competence only."
    return paragraphs(table(header, [*rows, ensemble]), f"{about}\n{safe(verdict(lineup, test))}")
