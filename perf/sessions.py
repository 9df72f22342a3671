#!/usr/bin/env python3
"""Stores a million sessions in RingMQ on 32 shards, and measures memory, the store and a restart.

Each session gets one subscription. After a SIGKILL it gets four more and a retained message, and another SIGKILL
follows. The exit status is 1 if anything is refused or missing.
"""

import argparse
import signal
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from functools import partial

from harness import brokers, crowd, machine, mqtt, mqtt5, observe, page, tables

TOPICS = ("command", "config", "firmware", "request/+", "notice/#")
PAYLOAD = bytes(64)
# While one process waits for the broker, the other connects.
CLIENT_PROCESSES, SESSIONS_PER_TASK = 2, 10_000
RESTART_SECONDS_MAX = 300
HEAD = ["Step", "Time", "Memory", "Memory for each", "Store"]


def greeting(number: int) -> bytes:
    return mqtt5.connect(f"device-{number:07}", is_persistent=True, resumes=True)


def topic(number: int, name: str) -> str:
    return f"dev/{number:07}/{name}"


def subscribe_some(port: int, names: tuple[str, ...], numbers: range) -> int:
    greetings = (greeting(number) + mqtt5.subscribe(topic(number, name) for name in names) for number in numbers)
    return crowd.leave_sessions(port, greetings)


def subscribe_all(port: int, sessions: int, names: tuple[str, ...]) -> None:
    tasks = (range(sessions)[start : start + SESSIONS_PER_TASK] for start in range(0, sessions, SESSIONS_PER_TASK))
    with ProcessPoolExecutor(CLIENT_PROCESSES) as pool:
        refused = sum(pool.map(partial(subscribe_some, port, names), tasks))
    mqtt.require(not refused, f"{refused:,} sessions or their subscriptions were refused")


def retain_all(port: int, sessions: int) -> None:
    with mqtt5.connected(port, mqtt5.connect("publisher")) as publisher:
        numbers = range(sessions)
        publisher.publish_all(mqtt5.publish(topic(n, "state"), PAYLOAD, n, is_retained=True) for n in numbers)


def require_service(port: int, number: int, name: str) -> None:
    """The session resumes, and a stored subscription brings it a message."""
    with mqtt5.Client(port, greeting(number)) as device:
        device.socket.settimeout(RESTART_SECONDS_MAX)
        mqtt.require(device.read(mqtt5.CONNACK)[:2] == b"\1\0", "a session did not outlive the restart")
        with mqtt5.connected(port, mqtt5.connect("publisher")) as publisher:
            publisher.send(mqtt5.publish(topic(number, name), b"x"))
            device.read(mqtt5.PUBLISH)


class Steps:
    """Makes a row of each step, with the time since the one before."""

    def __init__(self, site: brokers.Site) -> None:
        self._site, self._began = site, time.monotonic()

    def row(self, step: str, memory: int, each: str = "") -> list[str]:
        seconds = time.monotonic() - self._began
        stored = sum(path.stat().st_blocks * 512 for path in self._site.file("data").rglob("*"))
        self._began = time.monotonic()
        return [step, tables.nanoseconds(seconds * 1e9), tables.size(memory), each, tables.size(stored)]


def measure(options: argparse.Namespace, broker: brokers.Broker) -> Iterator[list[str]]:
    sessions, (cores, _) = options.sessions, machine.divide_cores(options.shards)

    def each(growth: float, what: str) -> str:
        return f"{tables.size(growth / sessions)} {what}"

    with broker.running(options.workspace, cores, settings=options.set) as (site, first):
        steps, idle = Steps(site), observe.resident_bytes(first.pid)
        yield steps.row("Empty", idle)
        subscribe_all(site.port, sessions, TOPICS[:1])
        with_one = observe.resident_bytes(first.pid)
        step = f"Create {sessions:,} sessions with a subscription each"
        yield steps.row(step, with_one, each(with_one - idle, "a session with its subscription"))

        with broker.restarted(site, first, RESTART_SECONDS_MAX) as (second, _):
            require_service(site.port, sessions - 1, TOPICS[0])
            memory = observe.resident_bytes(second.pid)
            yield steps.row("Serve after SIGKILL", memory, each(memory - idle, "a session with its subscription"))
            if options.one_subscription:
                return
            subscribe_all(site.port, sessions, TOPICS[1:])
            with_five = observe.resident_bytes(second.pid)
            # Against the first process, since a restart leaves freed memory for new subscriptions to fill.
            subscriptions = (with_five - with_one) / len(TOPICS[1:])
            costs = [each(subscriptions, "a subscription"), each(with_one - idle - subscriptions, "a bare session")]
            yield steps.row("Add four subscriptions to each", with_five, ", ".join(costs))
            retain_all(site.port, sessions)
            memory = observe.resident_bytes(second.pid)
            step = f"Add a retained message of {len(PAYLOAD)} B for each"
            yield steps.row(step, memory, each(memory - with_five, "a retained message"))

            with broker.restarted(site, second, RESTART_SECONDS_MAX) as (third, _):
                require_service(site.port, sessions - 1, TOPICS[1])
                with mqtt5.connected(site.port, mqtt5.connect("reader"), topic(sessions - 1, "state")) as reader:
                    mqtt.require(reader.read(mqtt5.PUBLISH).endswith(PAYLOAD), "a retained message is damaged")
                memory, peak = observe.resident_bytes(third.pid), tables.size(observe.peak_bytes(third.pid))
                yield steps.row(f"Serve after SIGKILL, with a peak of {peak}", memory, each(memory - idle, "a device"))
                stats = observe.call(site, "GET", "stats?aggregate=true")
                for name, count in {"subscriptions": sessions * len(TOPICS), "retained": sessions}.items():
                    mqtt.require(stats[f"{name}.count"] >= count, f"{name}.count is below {count:,} after the restart")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    machine.add_options(parser)
    parser.add_argument("--sessions", type=machine.positive(int, 10**7), default=10**6, help="a million by default")
    parser.add_argument("--shards", type=machine.positive(int), default=32, help="32 by default")
    parser.add_argument("--one-subscription", action="store_true", help="stop after the first restart")
    machine.add_settings_option(parser)
    options = parser.parse_args()
    machine.check_settings(parser, options)
    given = machine.prepare(options)
    if [broker.name for broker in given] != ["ringmq"]:
        parser.error("give --ringmq and no other broker")

    rows = []
    print(tables.table(HEAD, []))
    try:
        for row in measure(options, given[0]):
            rows.append(row)
            print("|", " | ".join(row), "|", flush=True)
    except (mqtt.Mismatch, brokers.StartError, OSError) as error:
        print(f"FAILED: {error}", file=sys.stderr)
        return 1
    conditions = f"RingMQ {given[0].version()} with {options.shards} shards, on {datetime.now(UTC).date()}."
    conditions += f" {machine.describe(options.workspace)}."
    print(f"\n{conditions}")
    if not options.print_only:
        page.write_region(options.page, "sessions", f"{tables.table(HEAD, rows)}\n\n{conditions}")
    return 0


if __name__ == "__main__":
    # So that the broker is stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
