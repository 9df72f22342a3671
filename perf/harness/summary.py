"""Turns the rounds of a scenario into medians, a ratio and a verdict."""

from dataclasses import dataclass
from statistics import median

from .brokers import KINDS

FIELDS = {
    "cpu": ("broker", "cpu_nanoseconds_each"),
    "memory": ("broker", "resident_bytes_each"),
    "balance": ("broker", "busiest_shard"),
    "seconds": ("seconds",),
    "rate": ("per_second",),
    "p50": ("latency_microseconds", "p50"),
    "p99": ("latency_microseconds", "p99"),
    "resident": ("broker", "resident_bytes"),
    "kernel": ("broker", "kernel_share"),
    "bench": ("bench_cores",),
}
# A paced run below this share of its offered load did not keep up.
PACE_SHARE_MIN = 0.95
MEAN = "mean"


def key(scenario_id, broker):
    return f"{scenario_id} {broker}"


def cause(report):
    faults = [f"{report[fault]:,} {fault}" for fault in ("lost", "repeated", "reordered") if report.get(fault)]
    return "; ".join(filter(None, [", ".join(faults), " ".join((report["error"] or "").split())]))


def offered_rate(report):
    """In what the shape counts; 0 where it does not keep a pace."""
    parameters = report["parameters"]
    if report["results"][0]["unit"] == "connections":
        return 0
    return parameters["rate"] * (parameters["subscribers"] if "fan-out" in report["shape"] else 1)


class Figures:
    """One broker in one scenario. A single failed round fails it, and it then has no figures."""

    def __init__(self, scenario, broker, entry):
        self.broker, self.title, self.entry = broker, KINDS[broker].title, entry
        rounds = entry["rounds"]
        failed = [report for report in rounds if not report["ok"]]
        self.failure = f"{len(failed)} of {len(rounds)} rounds: {cause(failed[0])}" if failed else None
        self.results = [] if failed else [report["results"][scenario.result] for report in rounds]
        self.fell_behind = not failed and self["rate"] < PACE_SHARE_MIN * offered_rate(rounds[0])

    def __getitem__(self, field):
        values = self.results
        for step in FIELDS[field]:
            values = [value[step] for value in values if value.get(step) is not None]
        return median(values) if values else None


@dataclass
class MeanShard:
    """The yardstick of "balance", which is a multiple of the mean already."""

    entry: dict

    def __getitem__(self, field):
        return 1


@dataclass
class Comparison:
    scenario: object
    figures: list
    against: str | None = None
    ratio: float | None = None
    is_interleaved: bool = True
    verdict: str = ""


def figures_of(scenario, scenario_id, entries):
    keys = {broker: key(scenario_id, broker) for broker in KINDS}
    return {broker: Figures(scenario, broker, entries[keys[broker]]) for broker in KINDS if keys[broker] in entries}


def compare(scenario, entries):
    figures = figures_of(scenario, scenario.id, entries)
    comparison = Comparison(scenario, list(figures.values()))
    ours, target, measure = figures.pop("ringmq", None), scenario.target, scenario.measure
    against = target["against"] if target else "rivals"
    if against == "rivals":
        others = {rival.title: rival for rival in figures.values()}
    elif against in KINDS:
        others = {rival.title: rival for rival in figures.values() if rival.broker == against}
    elif against == MEAN and ours:
        others = {"the mean": MeanShard(ours.entry)}
    else:
        yardstick = figures_of(scenario, scenario.yardstick, entries).get("ringmq")
        others = {against: yardstick} if yardstick else {}
    others = {name: other for name, other in others.items() if other[measure]}

    if ours and ours.failure:
        comparison.verdict = "FAILED"
    elif ours and ours[measure] and others:
        comparison.against = min(others, key=lambda name: others[name][measure])
        best = others[comparison.against]
        comparison.ratio = best[measure] / ours[measure]
        comparison.is_interleaved = best.entry["started"] == ours.entry["started"]
        if not target:
            comparison.verdict = "ahead" if comparison.ratio >= 1 else "BEHIND"
        elif comparison.ratio < target["ratio"] or ours.fell_behind:
            comparison.verdict = "MISSED"
        elif target.get("p99") and any(ours["p99"] > other["p99"] for other in others.values()):
            comparison.verdict = "MISSED on p99"
        else:
            comparison.verdict = "met"
    elif ours and target:
        comparison.verdict = "not compared"
    return comparison


def compare_all(scenarios, entries):
    comparisons = (compare(scenario, entries) for scenario in scenarios)
    return [comparison for comparison in comparisons if comparison.figures]
