#!/usr/bin/env python3
"""Measures RingMQ beside the given rivals, and writes the tables and plots of docs/performance.md.

Every run starts its broker afresh, on loopback. Results replace the saved ones of the same scenario and broker.
The exit status is 1 if a run of RingMQ failed.
"""

import argparse
import signal
import sys
from datetime import datetime, timezone
from itertools import groupby

import disturbances
from harness import brokers, findings, machine, page, scenarios, summary, tables


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", metavar="SCENARIO", help=f"{scenarios.select.__doc__} All by default")
    machine.add_options(parser)
    parser.add_argument("--brokers", type=lambda text: text.split(","), metavar="A,B", help="run only these of those given")
    parser.add_argument("--rounds", "-r", type=machine.positive(int), default=3, help="3 by default")
    parser.add_argument("--seconds", "-s", type=machine.positive(float), default=1, help="of each measurement; 1 by default")
    machine.add_settings_option(parser)
    parser.add_argument("--targets", action="store_true", help="run only scenarios with a target, and their yardsticks")
    parser.add_argument("--list", action="store_true", help="name the scenarios and run nothing")
    parser.add_argument("--render", action="store_true", help="write the page from the saved results and run nothing")
    options = parser.parse_intermixed_args()
    machine.check_settings(parser, options)
    if missing := [name for name in options.brokers or [] if name not in brokers.KINDS or not getattr(options, name)]:
        parser.error(f"--brokers names {missing[0]}, whose binary was not given")
    return options


def run_once(options, scenario, broker, seconds):
    broker_cores, bench_cores = machine.divide_cores(scenario.shards)
    settings = [*scenario.settings, *options.set]
    times = {"--duration": f"{seconds * 1000:.0f}ms", "--warm-up": f"{min(seconds * 300, 1000):.0f}ms"}
    try:
        with broker.running(options.workspace, broker_cores, scenario.transport, scenario.users, settings) as (site, process):
            arguments = times | scenario.options(broker.name) | broker.bench_options(site) | {"--pid": process.pid}
            with machine.Load(options.bench, bench_cores, scenario.command(broker.name)[0], arguments) as load:
                report = load.report(seconds)
            return report if process.poll() is None else machine.failure(brokers.exit_cause(process, site))
    except brokers.StartError as error:
        return machine.failure(str(error))


def batches(chosen):
    """Scenarios whose rounds interleave: each alone, or with its yardstick."""
    ids, batches = {scenario.id for scenario in chosen}, {}
    for scenario in chosen:
        batches.setdefault(scenario.yardstick if scenario.yardstick in ids else scenario.id, []).append(scenario)
    return batches.values()


def split(chosen):
    """Those that put a load on a broker, and those that disturb one."""
    return [each for each in chosen if each not in disturbances.ALL], [each for each in chosen if each in disturbances.ALL]


def measure(options, batch, contenders, conditions):
    entries = {}
    runs = [
        (scenario, broker)
        for scenario in batch
        for broker in contenders
        if broker.name in (scenario.brokers or brokers.KINDS) and scenario.transport in broker.transports
    ]
    for number in range(options.rounds):
        # Going back and forth cancels a steady drift.
        for scenario, broker in reversed(runs) if number % 2 else runs:
            seconds = max(options.seconds, scenario.seconds)
            fresh = conditions[broker.name] | {"seconds": seconds, "rounds": []}
            rounds = entries.setdefault(summary.key(scenario.id, broker.name), fresh)["rounds"]
            # One failure decides the result, and a stalled broker takes long to give up on.
            if all(report["ok"] for report in rounds):
                run = disturbances.run_once if scenario in disturbances.ALL else run_once
                rounds.append(run(options, scenario, broker, seconds))
    return entries


def main():
    options = parse_options()
    known = scenarios.load(machine.ROOT / "perf/scenarios.toml") + disturbances.ALL
    chosen = scenarios.select(known, options.patterns or ["*"], options.targets)
    saved_path = options.results / "comparison.json"
    if options.list:
        for group, members in groupby(chosen, lambda scenario: scenario.group):
            print(f"{group}:", *(scenario.name for scenario in members))
        return 0

    entries = {}
    if not options.render:
        contenders = [broker for broker in machine.prepare(options) if broker.name in (options.brokers or brokers.KINDS)]
        if not contenders:
            raise SystemExit("give at least one of --ringmq, --flashmq and --mosquitto")
        started = datetime.now(timezone.utc).isoformat(timespec="seconds")
        shared = {"started": started, "machine": machine.describe(options.workspace)}
        conditions = {broker.name: shared | {"version": broker.version()} for broker in contenders}
        try:
            for batch in batches(chosen):
                measured = measure(options, batch, contenders, conditions)
                entries |= measured
                if not options.print_only:
                    machine.write_json(saved_path, machine.read_json(saved_path) | measured)
                    for comparison in summary.compare_all(split(batch)[0], measured):
                        print(comparison.scenario.id, *filter(None, tables.judgement(comparison)), sep="  ", file=sys.stderr)
        except KeyboardInterrupt:
            print("interrupted; the finished scenarios follow", file=sys.stderr)

    saved = machine.read_json(saved_path)
    shown, (loads, disturbed) = saved if options.render else entries, split(chosen)
    comparisons = summary.compare_all(loads, shown)
    print(*filter(None, [comparisons and tables.plain(comparisons), findings.plain(disturbed, shown)]), sep="\n\n")
    if not options.print_only:
        page.write_comparisons(options.page, summary.compare_all(split(known)[0], saved))
        page.write_findings(options.page, disturbances.ALL, saved)
    ours = (shown.get(summary.key(scenario.id, "ringmq"), {"rounds": []}) for scenario in chosen)
    return int(any(not report["ok"] for entry in ours for report in entry["rounds"]))


if __name__ == "__main__":
    # So that the brokers are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
