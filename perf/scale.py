#!/usr/bin/env python3
"""Takes RingMQ, on its default settings, to large sizes, and checks counts, order, time and memory there.

The exit status is 0 only if every check passes.
"""

import argparse
import ctypes
import json
import os
import re
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime, timezone

from harness import brokers, machine, mqtt, page, summary, tables
from harness.mqtt import require
from harness.observe import authorization, call, peak_bytes

PADDING = bytes(992)
SLOW_READER_MESSAGES = 1_000_000
BACKLOG_MESSAGES, BACKLOG_RESIDENT_MAX = 2_000_000, 256e6
SESSION_STEPS, RETAINED_MESSAGES, RESTART_SECONDS_MAX = (10_000, 100_000), 1_000_000, 10
HTTP_CALLS = 200_000
# Connections, and calls in flight on each.
HTTP_LOADS = {"HTTP/1.1": [(100, 1), (1000, 1)], "HTTP/2": [(4, 25), (4, 250), (4, 2500)]}
STORM_USERS, STORM_PAIR_SECONDS, PBKDF2_ITERATIONS = 15_000, 15, 1000


def duration(seconds):
    return tables.nanoseconds(seconds * 1e9)


def since(began):
    return duration(time.monotonic() - began)


def peak(process):
    return f"peak memory {tables.size(peak_bytes(process.pid))}"


def cpu_nanoseconds(process):
    """By the process's CPU clock, which keeps the time of threads that have ended."""
    clock = ctypes.c_int()
    require(ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)) == 0, "the broker has exited")
    return time.clock_gettime_ns(clock.value)


def numbered(number):
    return number.to_bytes(8) + PADDING


def wait_for_rows(site, listing, count):
    deadline = time.monotonic() + mqtt.PATIENCE_SECONDS
    while len(call(site, "GET", listing)["data"]) < count:
        require(time.monotonic() < deadline, f"ringmq-bench did not appear among the {listing}")
        time.sleep(0.01)


class Stage:
    """Starts brokers on their cores, and load on the others."""

    def __init__(self, options, broker):
        self.options, self.broker = options, broker
        self.broker_cores, self.load_cores = machine.divide_cores(1)
        self.two_cores, _ = machine.divide_cores(2)

    def running(self, cores=None, settings=()):
        return self.broker.running(self.options.workspace, cores or self.broker_cores, settings=settings)

    def load(self, site, shape, arguments):
        return machine.Load(self.options.bench, self.load_cores, shape, arguments | self.broker.bench_options(site))


def slow_reader(stage):
    with (
        stage.running(stage.two_cores) as (site, process),
        mqtt.connected(site.port, b"stuck", b"stream") as stuck,
        mqtt.connected(site.port, b"reader", b"stream") as reader,
        mqtt.connected(site.port, b"publisher") as publisher,
    ):
        began = time.monotonic()
        for start in range(0, SLOW_READER_MESSAGES, 1000):
            batch = b"".join(mqtt.publish(b"stream", numbered(number)) for number in range(start, start + 1000))
            publisher.send(batch)
            reader.expect(batch, f"the messages from {start:,} in order")
        volume = tables.size(SLOW_READER_MESSAGES * len(numbered(0)))
        yield f"{volume} of QoS 0 past a subscriber that never reads, on two shards", f"{since(began)}, {peak(process)}"
        yield "The other subscriber", f"got all {SLOW_READER_MESSAGES:,} in order"

        # What waits in its queue is neither sent nor dropped until it reads.
        kept, numbers = SLOW_READER_MESSAGES - call(site, "GET", "clients/stuck")["mqueue_dropped"], []
        for packets in stuck.batches(kept, len(mqtt.publish(b"stream", numbered(0)))):
            numbers += (int.from_bytes(packet[-len(numbered(0)) : -len(PADDING)]) for packet in packets)
        require(numbers == sorted(set(numbers)), "the stuck subscriber got messages twice or out of order")
        counters = call(site, "GET", "clients/stuck")
        sent, dropped = counters["send_msg"], counters["mqueue_dropped"]
        yield "The stuck subscriber, once it reads", f"{sent:,} sent in order, {dropped:,} counted as dropped"
        require(sent + dropped == SLOW_READER_MESSAGES, "sent and dropped do not add up to what was published")


def backlog(stage):
    def message(number):
        return mqtt.publish(b"backlog", numbered(number), mqtt.packet_id(number))

    size = len(message(0))
    payload_start = size - len(numbered(0))
    with stage.running() as (site, first):
        with mqtt.connected(site.port, b"sleeper", b"backlog", qos=1, is_persistent=True):
            pass
        with mqtt.connected(site.port, b"publisher") as publisher:
            began = time.monotonic()
            publisher.publish_acknowledged(BACKLOG_MESSAGES, message)
        volume = tables.size(BACKLOG_MESSAGES * len(numbered(0)))
        yield f"Store {volume} of QoS 1 for an offline session, 1 kB each", f"{since(began)}, {peak(first)}"
        first_peak = peak_bytes(first.pid)

        with stage.broker.restarted(site, first) as (second, began), mqtt.Client(site.port, mqtt.connect(b"sleeper", True)) as sleeper:
            sleeper.expect(mqtt.CONNACK_RESUMED, "Session Present")
            yield "Resume the session after SIGKILL", since(began)
            began, cpu_before, due = time.monotonic(), cpu_nanoseconds(second), 0
            for packets in sleeper.batches(BACKLOG_MESSAGES, size):
                for packet in packets:
                    if not packet.endswith(numbered(due)):
                        raise mqtt.Mismatch(f"did not get message {due:,} in its place")
                    due += 1
                sleeper.send(mqtt.pubacks(packet[payload_start - 2 : payload_start] for packet in packets))
            sleeper.send(mqtt.PINGREQ)
            sleeper.expect(mqtt.PINGRESP, "a PINGRESP after the last message")
            cpu = tables.nanoseconds((cpu_nanoseconds(second) - cpu_before) / due)
            yield f"Drain all {due:,} in order", f"{since(began)}, {cpu} of CPU a message, {peak(second)}"
            is_small = max(first_peak, peak_bytes(second.pid)) <= BACKLOG_RESIDENT_MAX
            require(is_small, f"memory went above {tables.size(BACKLOG_RESIDENT_MAX)}")


def device(number):
    return b"device-%06d" % number


def create_sessions(site, numbers):
    for start in range(0, len(numbers), 500):
        with ExitStack() as wave:
            greetings = [mqtt.connect(name, True) + mqtt.subscribe(b"to/" + name, 1) for name in map(device, numbers[start:][:500])]
            for client in [wave.enter_context(mqtt.Client(site.port, greeting)) for greeting in greetings]:
                client.expect(mqtt.CONNACK + mqtt.suback(1), "a CONNACK and a SUBACK")


def time_listings(site, sessions):
    """Each listing's median of five, and the worst ping of a client meanwhile."""
    is_done = threading.Event()

    def worst_ping(client):
        worst = 0
        while not is_done.wait(0.0005):
            began = time.monotonic()
            client.send(mqtt.PINGREQ)
            client.expect(mqtt.PINGRESP, "a PINGRESP")
            worst = max(worst, time.monotonic() - began)
        return worst

    def timed(query, rows):
        began = time.monotonic()
        require(len(call(site, "GET", f"clients?{query}")["data"]) == rows, f"clients?{query} did not list {rows}")
        return time.monotonic() - began

    # The client that pings is alone on the last page.
    listings = {
        "first page": ("page=1", 100),
        "last page": (f"page={sessions // 100 + 1}", 1),
        "search": (f"like_clientid={sessions - 1:06}", 1),
    }
    with mqtt.connected(site.port, b"pinger") as client, ThreadPoolExecutor(1) as pool:
        pings = pool.submit(worst_ping, client)
        try:
            times = [f"{name} {duration(sorted(timed(*listing) for _ in range(5))[2])}" for name, listing in listings.items()]
        finally:
            is_done.set()
        return f"List {sessions:,} sessions", f"{', '.join(times)}; worst ping meanwhile {duration(pings.result())}"


def restart(stage):
    def state(number, packet_id=b""):
        return mqtt.publish(b"state/%03d/%03d" % divmod(number, 1000), b"%064d" % number, packet_id, is_retained=True)

    with stage.running() as (site, first):
        with mqtt.connected(site.port, b"publisher") as publisher:
            began = time.monotonic()
            publisher.publish_acknowledged(RETAINED_MESSAGES, lambda number: state(number, mqtt.packet_id(number)))
        yield f"Store {RETAINED_MESSAGES:,} retained messages, 64 B each", f"{since(began)}, {peak(first)}"
        sessions = 0
        for step in SESSION_STEPS:
            create_sessions(site, range(sessions, step))
            sessions = step
            yield time_listings(site, sessions)

        greeting = mqtt.connect(device(sessions - 1), True)
        with stage.broker.restarted(site, first) as (second, began), mqtt.Client(site.port, greeting) as resumed:
            resumed.expect(mqtt.CONNACK_RESUMED, "Session Present")
            with mqtt.connected(site.port, b"one", b"state/%03d/%03d" % divmod(RETAINED_MESSAGES - 1, 1000)) as client:
                client.expect(state(RETAINED_MESSAGES - 1), "the last retained message")
            seconds = time.monotonic() - began
            yield "Resume a session and serve a retained message after SIGKILL", f"{duration(seconds)}, {peak(second)}"

            missing, began = set(map(state, range(RETAINED_MESSAGES))), time.monotonic()
            with mqtt.connected(site.port, b"all", b"#") as client:
                for packets in client.batches(RETAINED_MESSAGES, len(state(0))):
                    missing.difference_update(packets)
                require(not missing, f"{len(missing):,} retained messages did not come")
                yield f"Send all {RETAINED_MESSAGES:,} to a subscriber of `#`", f"{since(began)}, {peak(second)}"
            kept = call(site, "GET", "subscriptions?durable=true&limit=1&page=" + str(sessions))
            require(kept["meta"].get("count") == sessions, f"{sessions:,} subscriptions did not outlive the restart")
            require(seconds <= RESTART_SECONDS_MAX, f"the restart took more than {RESTART_SECONDS_MAX} s")


def call_over_http(site, process, path, body, protocol, connections, streams):
    command = ["h2load", f"--requests={HTTP_CALLS}", f"--clients={connections}", f"--max-concurrent-streams={streams}"]
    command += [f"--data={site.write('body.json', [json.dumps(body)])}", f"--header=Authorization: {authorization(site)}"]
    command += ["--h1"] * (protocol == "HTTP/1.1") + [f"http://127.0.0.1:{site.http_port}/api/v5/{path}"]
    cpu_before = cpu_nanoseconds(process)
    output = subprocess.run(command, capture_output=True, text=True, timeout=mqtt.PATIENCE_SECONDS, check=True).stdout
    cpu = (cpu_nanoseconds(process) - cpu_before) / HTTP_CALLS
    statuses = re.search(r"status codes: (.*)", output)[1]
    require(statuses.startswith(f"{HTTP_CALLS} 2xx"), f"{HTTP_CALLS:,} calls got {statuses}")
    rate = float(re.search(r"([\d.]+) req/s", output)[1])
    load = f"over {protocol}, {connections * streams:,} in flight on {connections:,} connections"
    return load, f"{tables.nanoseconds(cpu)} of CPU a call, {tables.count(rate)} a second, {peak(process)}"


def http_calls(stage):
    if not shutil.which("h2load"):
        yield "Skipped", "`h2load` is not installed"
        return
    message, delivered = {"topic": "events", "payload": "x" * 64}, mqtt.publish(b"events", b"x" * 64) * HTTP_CALLS
    for protocol, loads in HTTP_LOADS.items():
        for load in loads:
            with stage.running() as (site, process), mqtt.connected(site.port, b"reader", b"events") as reader:
                with ThreadPoolExecutor(1) as pool:
                    deliveries = pool.submit(reader.expect, delivered, "each message that was published")
                    title, figures = call_over_http(site, process, "publish", message, protocol, *load)
                    deliveries.result()
                yield f"Publish {title}", figures

    request = {"request": {"topic": "request", "response_topic": "response", "request_id": "1", "payload": "x" * 64}}
    for load in HTTP_LOADS["HTTP/2"]:
        with stage.running() as (site, process), stage.load(site, "device", {"--topic": "request"}) as responder:
            # So that it never blocks on a full pipe.
            for pipe in (responder.process.stdout, responder.process.stderr):
                threading.Thread(target=pipe.buffer.read, daemon=True).start()
            wait_for_rows(site, "subscriptions", 1)
            title, figures = call_over_http(site, process, "plugin_api/emqx_sync_request/request", request, "HTTP/2", *load)
            yield f"Sync request {title}", figures


def credentials(number):
    return b"user-%d" % number, b"password-%d" % number


def password_line(number):
    user, password = credentials(number)
    return b"%s:%s\n" % (user, brokers.hash_password(password, os.urandom(12), PBKDF2_ITERATIONS).encode())


def connect_at_once(site, sockets):
    with selectors.DefaultSelector() as selector:
        for number in range(STORM_USERS):
            client = sockets.enter_context(socket.socket())
            client.setblocking(False)
            client.connect_ex(("127.0.0.1", site.port))
            selector.register(client, selectors.EVENT_WRITE, mqtt.connect(device(number), False, credentials(number)))
        while waiting := len(selector.get_map()):
            ready = selector.select(mqtt.PATIENCE_SECONDS)
            require(ready, f"{waiting:,} clients got no answer")
            for key, _ in ready:
                if key.data:
                    key.fileobj.sendall(key.data)
                    selector.modify(key.fileobj, selectors.EVENT_READ)
                else:
                    require(key.fileobj.recv(4) == mqtt.CONNACK, "a client was refused")
                    selector.unregister(key.fileobj)


def password_storm(stage):
    user, password = map(bytes.decode, credentials(STORM_USERS))
    # With a window of 1, each late message would hold back the next, and their delays would add up.
    pace = {"--rate": 1000, "--window": 256, "--duration": f"{STORM_PAIR_SECONDS}s", "--warm-up": "1ms"}
    pace |= {"--username": user, "--password": password}
    with tempfile.NamedTemporaryFile(dir=stage.options.workspace) as file, ExitStack() as sockets:
        file.writelines(map(password_line, range(STORM_USERS + 1)))
        file.flush()
        with stage.running(settings=[f"auth.password_file={file.name}"]) as (site, process), stage.load(site, "ping-pong", pace) as pair:
            # Its publisher connects once its subscriber has subscribed.
            wait_for_rows(site, "clients", 2)
            began = time.monotonic()
            connect_at_once(site, sockets)
            seconds = time.monotonic() - began
            yield f"{STORM_USERS:,} different users connect at once, with PBKDF2", f"{duration(seconds)}, {peak(process)}"
            report = pair.report(STORM_PAIR_SECONDS)
    require(report["ok"], f"the connected pair failed: {summary.cause(report)}")
    latency = report["results"][0]["latency_microseconds"]
    figures = f"p99 {tables.microseconds(latency['p99'])}, worst {tables.microseconds(latency['max'])}, {report['lost']} lost"
    yield f"A connected pair at 1,000 messages a second, for {STORM_PAIR_SECONDS} s from then", figures
    require(seconds < STORM_PAIR_SECONDS, "the storm outlasted the pair")


CHECKS = {"slow-reader": slow_reader, "backlog": backlog, "restart": restart, "http": http_calls, "password-storm": password_storm}
FAILED = "**FAILED**"


def outcomes(check, stage):
    try:
        yield from check(stage)
    except (mqtt.Mismatch, brokers.StartError, OSError, subprocess.SubprocessError) as error:
        yield FAILED, str(error)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    machine.add_options(parser)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"{', '.join(CHECKS)}; all by default")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.checks if name not in CHECKS]:
        parser.error(f"no check is named {unknown[0]}; there are {', '.join(CHECKS)}")
    given = machine.prepare(options)
    if [broker.name for broker in given] != ["ringmq"]:
        parser.error("give --ringmq and no other broker")
    stage, day = Stage(options, given[0]), datetime.now(timezone.utc).date()
    os.sched_setaffinity(0, stage.load_cores)

    lines, has_failed = ["| Check | Step | Result |", "|---|---|---|"], False
    print(*lines, sep="\n")
    for name in options.checks or CHECKS:
        for step, result in outcomes(CHECKS[name], stage):
            has_failed |= step == FAILED
            lines.append(f"| `{name}` | {step} | {result} |")
            print(lines[-1], flush=True)
    conditions = f"RingMQ {stage.broker.version()}, default settings, one shard unless stated, on {day}."
    conditions += f" {machine.describe(options.workspace)}."
    print(f"\n{conditions}")
    if not options.print_only:
        page.write_region(options.page, "scale", "\n".join([*lines, "", conditions]))
    return int(has_failed)


if __name__ == "__main__":
    # So that the broker is stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
