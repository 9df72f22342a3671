"""Memory that clients claim, and whether it comes back."""

import json
import time

from harness import crowd, mqtt5, observe
from harness.findings import Finding

from .stage import Stage

# Large beside what a fresh broker gains from any traffic, which is its buffers and stays.
SESSIONS, STATE_MEBIBYTES = 60_000, 64
RETAINED_MESSAGES, RETAINED_BYTES = 6000, 2**16
RELEASE_SECONDS_MAX = 5


def report_growth(stage: Stage, idle_bytes: int, peak_max: float | None, afterwards_max: float) -> None:
    """An allocator may take a while to give memory back."""
    deadline = time.monotonic() + RELEASE_SECONDS_MAX
    while (growth := observe.resident_bytes(stage.pid) - idle_bytes) > afterwards_max and time.monotonic() < deadline:
        time.sleep(0.1)
    stage.report(
        Finding("memory gained, at the peak", "bytes", observe.peak_bytes(stage.pid) - idle_bytes, at_most=peak_max),
        Finding("memory gained, after deleting them", "bytes", growth, at_most=afterwards_max),
    )


def new_client_ids(stage: Stage) -> None:
    """Each leaves a session behind, until the operator deletes them all."""
    idle_bytes, names = observe.resident_bytes(stage.pid), [f"device-{number}" for number in range(SESSIONS)]
    with stage.beside_bystander(may_be_refused=True):
        greetings = (mqtt5.connect(name, is_persistent=True) + mqtt5.subscribe([f"to/{name}"]) for name in names)
        refused = crowd.leave_sessions(stage.port, greetings)
        for start in range(0, SESSIONS, 1000):
            observe.call(stage.site, "POST", "clients/kickout/bulk", json.dumps(names[start : start + 1000]).encode())
    stage.report(Finding(f"sessions refused, of {SESSIONS:,}", "count", refused))
    limit = STATE_MEBIBYTES * 2**20
    report_growth(stage, idle_bytes, 2 * limit, limit / 2)


def deleted_retained(stage: Stage) -> None:
    idle_bytes, publisher = observe.resident_bytes(stage.pid), stage.client(mqtt5.connect("publisher"))
    with stage.beside_bystander():
        for payload in (bytes(RETAINED_BYTES), b""):
            numbers = range(RETAINED_MESSAGES)
            publisher.publish_all(mqtt5.publish(f"image/{n}", payload, n, is_retained=True) for n in numbers)
    report_growth(stage, idle_bytes, None, RETAINED_MESSAGES * RETAINED_BYTES / 10)
