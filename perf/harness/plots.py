"""Plots as SVG."""

import math
from html import escape

from . import tables

WIDTH = 760
INK, GRID, GOOD, BAD = "#24292f", "#d8dee4", "#0072b2", "#d55e00"
COLOURS = {"ringmq": GOOD, "flashmq": "#e69f00", "mosquitto": "#009e73"}


def element(tag, content="", **attributes):
    pairs = ((name.replace("_", "-"), f"{value:.1f}" if isinstance(value, float) else value) for name, value in attributes.items())
    return f"<{tag} " + " ".join(f'{name}="{value}"' for name, value in pairs) + f">{content}</{tag}>"


def text(x, y, words, anchor="start", fill=INK, **attributes):
    return element("text", escape(words), x=x, y=y, text_anchor=anchor, fill=fill, **attributes)


def line(x1, y1, x2, y2, stroke=GRID, **attributes):
    return element("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=stroke, **attributes)


def picture(title, height, parts):
    parts = [element("rect", width=WIDTH, height=height, fill="white"), text(16, 24, title, font_weight="bold"), *parts]
    frame = dict(xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {WIDTH} {height}", width=WIDTH)
    return element("svg", "\n".join(parts), **frame, font_family="sans-serif", font_size=13) + "\n"


class Axis:
    """Maps values to pixels between `start` and `end`: by powers of `base`, or evenly from zero without one."""

    def __init__(self, values, start, end, base=None):
        self.start, self.end = start, end
        if base:
            self.scale = math.log
            lowest = math.floor(math.log(min(values), base) + 1e-9)
            highest = max(math.ceil(math.log(max(values), base) - 1e-9), lowest + 1)
            self.ticks = [base**power for power in range(lowest, highest + 1)]
        else:
            self.scale = float
            magnitude = 10 ** math.floor(math.log10(max(values) / 5))
            step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude * 6 >= max(values))
            self.ticks = [step * index for index in range(math.ceil(max(values) / step) + 1)]

    def __call__(self, value):
        low, high = self.scale(self.ticks[0]), self.scale(self.ticks[-1])
        return self.start + (self.end - self.start) * (self.scale(value) - low) / (high - low)


def ratios(comparisons):
    """A bar for each scenario, growing from parity, so that a loss points the other way."""
    targets = [each.scenario.target["ratio"] for each in comparisons if each.scenario.target]
    x = Axis([1, *targets, *(each.ratio for each in comparisons if each.ratio)], 200, WIDTH - 200, base=2)
    top, pitch = 44, 22
    bottom = top + pitch * len(comparisons)
    parts = []
    for tick in x.ticks:
        parts += [line(x(tick), top, x(tick), bottom, INK if tick == 1 else GRID), text(x(tick), bottom + 16, f"{tick:.3g}×", "middle")]
    for index, comparison in enumerate(comparisons):
        y, target = top + pitch * index, comparison.scenario.target
        colour = GOOD if comparison.verdict in ("met", "ahead") else BAD
        if comparison.ratio:
            left, right = sorted([x(1), x(comparison.ratio)])
            parts.append(element("rect", x=left, y=y + 4, width=right - left, height=pitch - 8, fill=colour))
        if target:
            parts.append(line(x(target["ratio"]), y + 1, x(target["ratio"]), y + pitch - 1, INK, stroke_width=3))
        ratio, _, verdict = tables.judgement(comparison)
        parts.append(text(190, y + 15, comparison.scenario.name, "end"))
        parts.append(text(WIDTH - 192, y + 15, ", ".join(filter(None, [ratio, verdict.lower()])), fill=colour, font_size=12))
    title = "The other's cost divided by RingMQ's: right of 1× is better" + ", and a black mark is the target" * bool(targets)
    return picture(title, bottom + 28, parts)


def curves(title, series, x_text, y_text, base=None):
    """`series` holds a label, a broker, whether it is dashed, and its points."""
    points = [point for *_, points in series for point in points]
    x = Axis([x for x, _ in points], 76, WIDTH - 150, base)
    y = Axis([y for _, y in points], 320, 44, base)
    parts = []
    for tick in x.ticks:
        parts += [line(x(tick), y.start, x(tick), y.end), text(x(tick), y.start + 18, x_text(tick), "middle")]
    for tick in y.ticks:
        parts += [line(x.start, y(tick), x.end, y(tick)), text(x.start - 6, y(tick) + 4, y_text(tick), "end")]
    for index, (label, broker, is_dashed, points) in enumerate(series):
        style = dict(stroke=COLOURS[broker], stroke_width=2, stroke_dasharray="5 4" if is_dashed else "none")
        parts.append(element("polyline", points=" ".join(f"{x(a):.1f},{y(b):.1f}" for a, b in points), fill="none", **style))
        if base:
            parts += [element("circle", cx=x(a), cy=y(b), r=3, fill=COLOURS[broker]) for a, b in points]
        row = y.end + 8 + 20 * index
        parts += [line(x.end + 12, row, x.end + 36, row, **style), text(x.end + 42, row + 4, label)]
    return picture(title, 350, parts)


def latency(name, comparisons):
    """None if every run failed."""
    points = {}
    for comparison in comparisons:
        for figures in comparison.figures:
            for field in ("p50", "p99"):
                if figures[field]:
                    label = (f"{figures.title} {field}", figures.broker, field == "p99")
                    points.setdefault(label, []).append((comparison.scenario.rate, figures[field]))
    series = [(*label, values) for label, values in points.items()]
    title = f"Latency against offered load: {name}"
    return curves(title, series, lambda rate: f"{tables.count(rate)}/s", tables.microseconds, 10) if series else None
