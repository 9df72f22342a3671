"""What an operator does to a running broker."""

import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness import crowd, mqtt, mqtt5, observe
from harness.findings import Finding

from .loops import connections_max, timed
from .stage import Stage

BACKLOG_MESSAGES, BACKLOG_MESSAGE_BYTES = 2**14, 2**16


def ringmq(stage: Stage, *arguments: object) -> None:
    done = subprocess.run([stage.broker.binary, *map(str, arguments)], capture_output=True, text=True, check=False)
    mqtt.require(done.returncode == 0, done.stderr)


def longest_acknowledgement(publisher: mqtt5.Client, is_over: threading.Event) -> float:
    longest = 0.0
    while not is_over.is_set():
        began = time.monotonic()
        publisher.publish_all([mqtt5.publish("jobs", b"x", 0)])
        longest = max(longest, time.monotonic() - began)
    return longest


def backup(stage: Stage) -> None:
    """The file goes to the store's own disk, while a client goes on storing messages."""
    greeting = mqtt5.connect("away", is_persistent=True) + mqtt5.subscribe(["jobs"])
    mqtt.require(not crowd.leave_sessions(stage.port, [greeting]), "a session was refused")
    publisher, payload = stage.client(mqtt5.connect("publisher")), bytes(BACKLOG_MESSAGE_BYTES)
    publisher.publish_all(mqtt5.publish("jobs", payload, number) for number in range(BACKLOG_MESSAGES))
    data, file, is_over = stage.site.file("data"), stage.site.file("backup"), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        storing = pool.submit(longest_acknowledgement, publisher, is_over)
        try:
            timed(stage, "a backup of 1GB", lambda: ringmq(stage, "ctl", "--data-dir", data, "backup", file))
        finally:
            is_over.set()
    stage.report(Finding("a stored message's PUBACK, at worst", "seconds", storing.result()))
    began = time.monotonic()
    ringmq(stage, "restore", file, "--data-dir", stage.site.file("restored"))
    stage.report(Finding("its restore", "seconds", time.monotonic() - began))


def drain(stage: Stage) -> None:
    """As fast as it goes. It disconnects every client, so there is no bystander."""
    count = connections_max()
    greetings = (mqtt5.connect(f"device-{number}", retained_will=f"will/{number}") for number in range(count))
    crowd.connect(stage.port, greetings, stage.sockets)
    began, longest = time.monotonic(), 0.0
    status = observe.call(stage.site, "POST", "drain", b'{"rate": 1000000}')
    while status["state"] == "draining":
        asked = time.monotonic()
        status = observe.call(stage.site, "GET", "drain")
        longest = max(longest, time.monotonic() - asked)
    stage.report(
        Finding(f"a drain of {count:,} clients", "seconds", time.monotonic() - began),
        Finding("wills held", "count", status["held_wills"], at_least=count),
        Finding("a call that visits all shards in turn, at worst", "seconds", longest),
    )
