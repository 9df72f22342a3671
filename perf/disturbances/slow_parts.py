"""A slow disk or a slow reader, beside pairs that need neither."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from harness import mqtt, mqtt5
from harness.findings import Finding

from .stage import Stage

SLOW_SYNC_SECONDS = 0.05
# What two runs of one load differ by when their clients fall on other shards.
NOISE = 1.25
READER_SLOWDOWN_MAX = 1.5
READER_BYTES_PER_SECOND = 15e6
# A stop is shorter than mqtt.slow_reader_grace, so that no single one uses the grace up.
STOP_SECONDS, GO_SECONDS = 0.4, 0.1


def require_slow_sync(stage: Stage, seconds: float) -> None:
    """Storing a retained message takes a sync, so its PUBACK shows whether the delay is in force."""
    with mqtt5.connected(stage.port, mqtt5.connect("sync-check")) as client:
        began = time.monotonic()
        client.publish_all([mqtt5.publish("sync-check", b"x", 0, is_retained=True)])
        waited = time.monotonic() - began
    mqtt.require(waited >= seconds, "the broker's syncs are not slowed; is it linked statically?")
    stage.report(Finding("a stored message's PUBACK", "seconds", waited))


def slow_disk(stage: Stage) -> None:
    """Enough persistent clients are busy that every shard has one."""
    require_slow_sync(stage, SLOW_SYNC_SECONDS)
    # In lockstep, or the pairs that are spared would make up for the others.
    pairs = {"--pairs": 16, "--lockstep": None}
    loads = {"QoS 1 pairs": ("ping-pong", pairs | {"--qos": 1}), "QoS 0 pairs, 16 KiB": ("large", pairs)}
    quiet = {name: stage.measure(*load) for name, load in loads.items()}
    with stage.in_background("durable", {"--pairs": 16}):
        for name, load in loads.items():
            stage.compare_pairs(name, quiet[name], stage.measure(*load), NOISE)


def read_steadily(reader: mqtt5.Client, is_over: threading.Event) -> None:
    pause = 0.0
    while not is_over.wait(pause):
        with suppress(TimeoutError):
            pause = len(reader.receive(2**18)) / READER_BYTES_PER_SECOND


def stop_and_go(reader: mqtt5.Client, is_over: threading.Event) -> None:
    while not is_over.wait(STOP_SECONDS):
        stop_at = time.monotonic() + GO_SECONDS
        with suppress(TimeoutError):
            while time.monotonic() < stop_at:
                reader.receive(2**18)


def slow_reader(stage: Stage, read: Callable[[mqtt5.Client, threading.Event], None]) -> None:
    quiet, is_over = stage.measure("pipelined", {}), threading.Event()
    reader = stage.client(mqtt5.connect("reader"), "#", qos=0)
    reader.socket.settimeout(GO_SECONDS)
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read, reader, is_over)
        try:
            # What counts is the rate while the reader stays, after the grace that it gets at first.
            disturbed = stage.measure("pipelined", {"--warm-up": "1s"})
        finally:
            is_over.set()
        reading.result()
    stage.compare_pairs("16 busy pairs", quiet, disturbed, READER_SLOWDOWN_MAX)
