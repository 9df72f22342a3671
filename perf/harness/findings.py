"""The figures of a disturbance, their medians over the rounds, and their table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from statistics import median
from typing import Any, Literal

from . import summary, tables
from .brokers import KINDS

Unit = Literal["seconds", "bytes", "count", "rate"]
FORMATS: dict[Unit, Callable[[float], str]] = {
    "seconds": lambda value: str(tables.nanoseconds(value * 1e9)),
    "bytes": tables.size,
    "count": lambda value: f"{value:,.0f}",
    "rate": lambda value: f"{tables.count(value)}/s",
}
HEAD = ["Scenario", "Broker", "Figure", "Without", "With", "Target", "Result"]


@dataclass(frozen=True)
class Finding:
    """One figure with the disturbance and perhaps `without` it, and at most one target."""

    name: str
    unit: Unit
    value: float
    without: float | None = None
    at_most: float | None = None
    at_least: float | None = None
    slowdown_max: float | None = None

    def judged(self) -> tuple[str, bool]:
        """The target, and whether it is met."""
        text = FORMATS[self.unit]
        if self.at_most is not None:
            return f"at most {text(self.at_most)}", self.value <= self.at_most
        if self.at_least is not None:
            return f"at least {text(self.at_least)}", self.value >= self.at_least
        if self.slowdown_max is not None and self.without is not None:
            return f"at most {self.slowdown_max:g}× slower", self.value * self.slowdown_max >= self.without
        return "", True

    def cells(self, has_target: bool) -> list[str]:
        text = FORMATS[self.unit]
        value = text(self.value)
        if self.slowdown_max and self.without and self.value:
            value += f", {self.without / self.value:.2f}× slower"
        target, is_met = self.judged()
        verdict = [target, "met" if is_met else "MISSED"] if target and has_target else ["", ""]
        return [self.name, "" if self.without is None else text(self.without), value, *verdict]


def medians(rounds: list[dict[str, Any]]) -> Iterator[Finding]:
    for saved in zip(*(report["findings"] for report in rounds), strict=True):
        same = [Finding(**fields) for fields in saved]
        quiet = [finding.without for finding in same if finding.without is not None]
        yield replace(same[0], value=median(each.value for each in same), without=median(quiet) if quiet else None)


def measured(scenarios: list[Any], entries: dict[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """The scenario's name, the broker and the entry, for each that has run."""
    for scenario in scenarios:
        keys = {broker: summary.key(scenario.id, broker) for broker in KINDS}
        yield from ((scenario.name, broker, entries[key]) for broker, key in keys.items() if key in entries)


def rows(scenarios: list[Any], entries: dict[str, Any]) -> Iterator[list[str]]:
    """Only RingMQ is held to the targets."""
    for name, broker, entry in measured(scenarios, entries):
        head = [name, KINDS[broker].title]
        if failed := [report for report in entry["rounds"] if not report["ok"]]:
            yield [*head, summary.cause(failed[0]), "", "", "", "FAILED"]
            continue
        for index, finding in enumerate(medians(entry["rounds"])):
            yield [*(["", ""] if index else head), *finding.cells(broker == "ringmq")]


def plain(scenarios: list[Any], entries: dict[str, Any]) -> str:
    body = list(rows(scenarios, entries))
    return str(tables.columns([HEAD, *body])) if body else ""


def markdown(scenarios: list[Any], entries: dict[str, Any]) -> str:
    if not (sources := [(broker, entry) for _, broker, entry in measured(scenarios, entries)]):
        return ""
    return f"{tables.table(HEAD, rows(scenarios, entries))}\n\n{tables.conditions(sources)}"
