#!/usr/bin/env python3
"""Keeps one broker under steady load and churn, then says whether its memory stayed flat and nothing was lost.

The exit status is 0 only if both hold.
"""

import argparse
import os
import signal
import sys
import time
from datetime import datetime, timezone
from itertools import cycle
from pathlib import Path
from statistics import median

from harness import brokers, machine, page, plots, summary, tables

# One run that lasts the whole soak, to persistent sessions.
STEADY = ("durable", {"--pairs": 200, "--rate": 5000})
# Short runs, one after another. Each brings new client ids and topics.
CHURN = [
    ("connect", {"--rate": 2000}),
    ("subscribe", {"--rate": 10000}),
    ("fleet", {"--pairs": 2000, "--rate": 10000}),
    ("durable", {"--qos": 2, "--rate": 5000}),
    ("fan-in-qos1", {"--publishers": 1000, "--rate": 5000}),
    ("retained", {"--topics": 10000}),
    ("large", {"--rate": 2000}),
]
RINGMQ_CHURN = [
    ("filters", {"--ranges": None, "--rate": 20000}),
    ("requests", {"--callers": 1000, "--devices": 100, "--rate": 5000, "--fresh-response-topics": None}),
]
CHURN_SECONDS = 1
GROWTH_SHARE_MAX = 0.05
CYCLES_MIN = 3


def resident_bytes(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def soak(options, broker):
    """Returns the reports of all runs, and the resident memory after each cycle of churn."""
    broker_cores, bench_cores = machine.divide_cores(1)
    churn = CHURN + RINGMQ_CHURN * (broker.name == "ringmq")
    settings = ["mqtt.subscription_message_filter=enable"]
    reports, samples = [], []
    with broker.running(options.workspace, broker_cores * options.shards, settings=settings) as (site, process):

        def start(shape, arguments, seconds):
            times = {"--duration": f"{seconds * 1000:.0f}ms", "--warm-up": "100ms"}
            return machine.Load(options.bench, bench_cores, shape, arguments | times | broker.bench_options(site))

        began, seconds = time.monotonic(), options.minutes * 60
        with start(*STEADY, seconds) as steady:
            for step in cycle(churn):
                with start(*step, CHURN_SECONDS) as load:
                    reports.append({"shape": step[0]} | load.report(CHURN_SECONDS))
                elapsed = time.monotonic() - began
                if elapsed > seconds or process.poll() is not None:
                    break
                if step is churn[-1]:
                    samples.append((round(elapsed, 1), resident_bytes(process)))
                    print(f"{elapsed:.0f} s: {tables.size(samples[-1][1])}", file=sys.stderr)
            reports.append({"shape": STEADY[0]} | steady.report(0))
        if process.poll() is not None:
            reports.append({"shape": "soak"} | machine.failure(brokers.exit_cause(process, site)))
    return reports, samples


def judge_memory(samples):
    """The first third is for pools and caches to fill; the last must not be above the second."""
    if len(samples) < CYCLES_MIN:
        return False, f"Too short to judge memory, which takes {CYCLES_MIN} cycles of churn."
    third = len(samples) // 3
    middle, last = (median(size for _, size in part) for part in (samples[third:-third], samples[-third:]))
    is_flat = last <= middle * (1 + GROWTH_SHARE_MAX)
    sizes = f"{tables.size(middle)} in the middle third and {tables.size(last)} in the last ({last / middle - 1:+.1%})"
    return is_flat, f"Resident memory {'stayed flat' if is_flat else '**grew**'}: {sizes}."


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    machine.add_options(parser)
    parser.add_argument("--minutes", type=machine.positive(float), default=30, help="30 by default")
    parser.add_argument("--shards", type=machine.positive(int), default=2, help="all on one core; 2 by default")
    options = parser.parse_args()
    given = machine.prepare(options)
    if len(given) != 1:
        parser.error("give exactly one of --ringmq, --flashmq and --mosquitto")
    broker, day = given[0], datetime.now(timezone.utc).date()
    try:
        reports, samples = soak(options, broker)
    except brokers.StartError as error:
        raise SystemExit(error) from None

    counts = {}
    for result in (result for report in reports for result in report.get("results", [])):
        counts[result["unit"]] = counts.get(result["unit"], 0) + result["count"]
    faults = {fault: sum(report.get(fault, 0) for report in reports) for fault in ("lost", "repeated", "reordered")}
    failed = [f"`{report['shape']}`: `{summary.cause(report)}`" for report in reports if not report["ok"]]
    is_flat, memory = judge_memory(samples)

    def listed(numbers):
        return ", ".join(f"{number:,} {name}" for name, number in numbers.items())

    conditions = f"{broker.title} {broker.version()}, {options.shards} shards, {options.minutes:g} minutes, on {day}."
    conditions += f" {machine.describe(options.workspace)}."
    runs = f"**{len(failed)} of {len(reports)} runs failed**, first {failed[0]}." if failed else f"All {len(reports)} runs passed."
    text = f"- Measured: {listed(counts)}.\n- {listed(faults)}. {runs}\n- {memory}\n\n{conditions}"
    print(text)
    if not options.print_only:
        record = {"conditions": conditions, "counts": counts, "faults": faults, "failed": failed, "resident_bytes": samples}
        machine.write_json(options.results / "soak.json", record)
        if samples:
            title, series = "Resident memory after each cycle of churn", [(broker.title, broker.name, False, samples)]
            svg = plots.curves(title, series, lambda seconds: f"{seconds:g} s", tables.size)
            text += "\n\n" + page.write_image(options.page, "soak", title, svg)
        page.write_region(options.page, "soak", text)
    return int(bool(failed) or not is_flat)


if __name__ == "__main__":
    # So that the broker is stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
