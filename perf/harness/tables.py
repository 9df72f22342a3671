"""Comparisons as Markdown for the manual, and as plain columns for a terminal."""

from .brokers import KINDS


def scaled(value, units):
    """Three significant digits, in the first of the units, a thousand apart, that needs no more."""
    if value is None:
        return ""
    for unit in units:
        if abs(value) < 999.5 or unit == units[-1]:
            return f"{value:.3g}{unit}" if abs(value) < 999.5 else f"{value:,.0f}{unit}"
        value /= 1000


def nanoseconds(value):
    return scaled(value, [" ns", " µs", " ms", " s"])


def microseconds(value):
    return nanoseconds(value and value * 1e3)


def size(value):
    return scaled(value, [" B", " kB", " MB", " GB"])


def count(value):
    return scaled(value, ["", "k", "M"])


def share(value):
    return "" if value is None else f"{value:.0%}"


MEASURES = {
    "cpu": nanoseconds,
    "memory": lambda value: f"{size(value)} each",
    "balance": lambda value: f"busiest shard {value:.2f}×",
    "seconds": lambda value: f"{nanoseconds(value * 1e9)} in all",
    "p99": lambda value: f"p99 {microseconds(value)}",
}
DETAILS = ["CPU each", "Per second", "p50", "p99", "Memory", "Kernel", "Bench CPU"]


def cost(comparison, figures):
    measure = comparison.scenario.measure
    if figures.failure:
        return "FAILED"
    text = "" if figures[measure] is None else MEASURES[measure](figures[measure])
    return text + ", fell behind" * figures.fell_behind


def details(figures):
    formats = dict(cpu=nanoseconds, rate=count, p50=microseconds, p99=microseconds, resident=size, kernel=share, bench=share)
    cells = [text(figures[field]) for field, text in formats.items()]
    return ["FAILED", *cells[1:]] if figures.failure else cells


def judgement(comparison):
    """The ratio, the target and the result."""
    target, ratio = comparison.scenario.target, ""
    at_most = target and target.get("at_most")
    if comparison.ratio:
        ratio = f"costs {1 / comparison.ratio:.2f}×" if at_most else f"{comparison.ratio:.2f}×"
        ratio += f" {comparison.against}" + " †" * (not comparison.is_interleaved)
    if at_most:
        return [ratio, f"at most {at_most:g}×", comparison.verdict]
    goal = f"{target['ratio']:g}×" + ", p99 no worse" * target.get("p99", False) if target else ""
    return [ratio, goal, comparison.verdict]


def failures(comparisons):
    for comparison in comparisons:
        yield from ((comparison.scenario, figures) for figures in comparison.figures if figures.failure)


def columns(rows):
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def plain(comparisons):
    rows = [["Scenario", "Broker", "Cost", *DETAILS[1:], "Ratio", "Target", "Result"]]
    for comparison in comparisons:
        for index, figures in enumerate(comparison.figures):
            row = [comparison.scenario.id, figures.title, cost(comparison, figures), *details(figures)[1:]]
            rows.append(["", *row[1:], "", "", ""] if index else row + judgement(comparison))
    lines = [columns(rows)]
    lines += [f"{scenario.id}: {figures.title} failed {figures.failure}" for scenario, figures in failures(comparisons)]
    return "\n".join(lines)


def table(head, rows):
    def cell(text):
        return f"**{text.lower()}**" if text.startswith(("FAILED", "MISSED", "BEHIND")) else text

    return "\n".join("| " + " | ".join(map(cell, row)) + " |" for row in [head, ["---"] * len(head), *rows])


def overview(comparisons):
    present = {figures.broker for comparison in comparisons for figures in comparison.figures}
    brokers = [broker for broker in KINDS if broker in present]
    rows = []
    for comparison in comparisons:
        costs = {figures.broker: cost(comparison, figures) for figures in comparison.figures}
        rows.append([f"`{comparison.scenario.name}`", *(costs.get(name, "") for name in brokers), *judgement(comparison)])
    rows.insert(0, ["Scenario", *(KINDS[broker].title for broker in brokers), "Ratio", "Target", "Result"])
    if not any(comparison.scenario.target for comparison in comparisons):
        rows = [row[:-2] + row[-1:] for row in rows]
    return table(rows[0], rows[1:])


def every_figure(comparisons):
    rows = []
    for comparison in comparisons:
        scenario = comparison.scenario
        options = [word for option in scenario.options("ringmq").items() for word in option if word]
        head = [f"`{scenario.name}`", f"`{' '.join(scenario.command('ringmq')[:1] + options)}`"]
        for index, figures in enumerate(comparison.figures):
            rows.append([*(["", ""] if index else head), figures.title, *details(figures)])
    return table(["Scenario", "Load", "Broker", *DETAILS], rows)


def footnotes(comparisons):
    notes = [f"`{each.scenario.name}`: {each.scenario.note}" for each in comparisons if each.scenario.note]
    for scenario, figures in failures(comparisons):
        notes.append(f"`{scenario.name}`: {figures.title} failed `{figures.failure.replace('`', '')}`.")
    if not all(comparison.is_interleaved for comparison in comparisons):
        notes.append("† The two figures come from separate runs, so the machine's drift is in the ratio.")
    return "\n".join(f"- {note}" for note in notes)


def conditions(entries):
    """What each broker's entries were measured with. After partial runs there may be several answers."""

    def distinct(text, separator=" or "):
        return separator.join(dict.fromkeys(text(entry | {"title": KINDS[broker].title}) for broker, entry in entries))

    versions = distinct(lambda each: f"{each['title']} {each['version']}", ", ")
    rounds = distinct(lambda each: f"{len(each['rounds'])} × {each['seconds']:g} s")
    machines, days = distinct(lambda each: each["machine"]), distinct(lambda each: each["started"][:10])
    return f"{versions}. Medians of {rounds}, on {days}. {machines}."


def markdown(comparisons, images):
    folded = f"<details><summary>Rate, latency and memory</summary>\n\n{every_figure(comparisons)}\n\n</details>"
    entries = [(figures.broker, figures.entry) for comparison in comparisons for figures in comparison.figures]
    return "\n\n".join(filter(None, [overview(comparisons), footnotes(comparisons), *images, folded, conditions(entries)]))
