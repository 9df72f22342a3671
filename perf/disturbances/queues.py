"""Shared groups whose members fail, and queues that nobody reads."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from harness import crowd, mqtt5
from harness.findings import Finding

from .slow_parts import require_slow_sync
from .stage import Stage

GROUP = "$share/workers/jobs"
JOBS, RECEIVE_MAXIMUM = 10_000, 10
# After so long without a message, a worker takes it that no more will come.
SILENCE_SECONDS = 1
BACKLOG_SYNC_SECONDS, BACKLOG_RATE = 0.005, 10_000
PRESENT_SECONDS, AWAY_SECONDS, CATCH_UP_SECONDS = 0.5, 1, 2.5
STORE_MEBIBYTES = 32


def jobs(count: int, size: int = 64, topic: str = "jobs") -> Iterator[bytes]:
    """Each payload ends in its number."""
    return (mqtt5.publish(topic, bytes(size - 8) + number.to_bytes(8), number) for number in range(count))


def work(worker: mqtt5.Client, done: set[bytes], seconds: float = float("inf"), count: float = JOBS) -> None:
    """Adds to the jobs that are `done`, until the time is up, there are `count` or none come."""
    deadline = time.monotonic() + seconds
    while len(done) < count and time.monotonic() < deadline and (messages := worker.take_messages(SILENCE_SECONDS)):
        done.update(message[-8:] for message in messages)


def group_backlog(stage: Stage) -> None:
    """A group that keeps up with 4 kB messages is away for a second."""
    if stage.broker.name == "ringmq":
        require_slow_sync(stage, BACKLOG_SYNC_SECONDS)
    total, done = int((PRESENT_SECONDS + AWAY_SECONDS + CATCH_UP_SECONDS) * BACKLOG_RATE), set[bytes]()
    greeting = mqtt5.connect("worker", is_persistent=True, resumes=True)
    worker, publisher = stage.client(greeting, GROUP), stage.client(mqtt5.connect("publisher"))
    with stage.beside_bystander(), ThreadPoolExecutor(1) as pool:
        began = time.monotonic()
        publishing = pool.submit(publisher.publish_all, jobs(total, 4096), BACKLOG_RATE)

        def rate_and_backlog(worker: mqtt5.Client, seconds: float) -> tuple[float, float]:
            """The backlog goes by the timetable, so that slowing the publisher is no way to catch up."""
            before, start = len(done), time.monotonic()
            work(worker, done, seconds, total)
            now = time.monotonic()
            return (len(done) - before) / (now - start), max(0, min(total, (now - began) * BACKLOG_RATE) - len(done))

        usual_rate, usual_backlog = rate_and_backlog(worker, PRESENT_SECONDS)
        worker.socket.close()
        time.sleep(AWAY_SECONDS)
        rate, backlog = rate_and_backlog(stage.client(greeting), CATCH_UP_SECONDS)
        publishing.result()
    stage.report(
        Finding("deliveries once it is back", "rate", rate, usual_rate, at_least=BACKLOG_RATE),
        Finding(f"backlog {CATCH_UP_SECONDS} s later", "count", backlog, usual_backlog, at_most=BACKLOG_RATE / 10),
    )


def hung_worker(stage: Stage) -> None:
    greetings = (mqtt5.connect(name, is_persistent=True, receive_maximum=RECEIVE_MAXIMUM) for name in ("hung", "live"))
    hung, live = (stage.client(greeting, GROUP) for greeting in greetings)
    publisher, done = stage.client(mqtt5.connect("publisher")), set[bytes]()
    with stage.beside_bystander():
        publisher.publish_all(jobs(JOBS))
        work(live, done, count=JOBS - RECEIVE_MAXIMUM)
        stage.report(Finding("jobs not done while one hangs", "count", JOBS - len(done), at_most=RECEIVE_MAXIMUM))
        hung.socket.close()
        work(live, done)
        stage.report(Finding("jobs not done once it has died", "count", JOBS - len(done), at_most=0))


def restarted_worker(stage: Stage) -> None:
    """The only worker is away while jobs come, and returns with Clean Start."""
    greeting, done = mqtt5.connect("worker", is_persistent=True), set[bytes]()
    stage.client(greeting, GROUP).socket.close()
    with stage.beside_bystander():
        stage.client(mqtt5.connect("publisher")).publish_all(jobs(JOBS))
        work(stage.client(greeting, GROUP), done)
    stage.report(Finding("jobs that it gets", "count", len(done), at_least=JOBS))


def forgotten_subscriber(stage: Stage, topic_filter: str, name: str, other_topic: str) -> None:
    """Twice the store's quota is published for it. `other_topic` is one that it does not subscribe to."""
    stage.client(mqtt5.connect("forgotten", is_persistent=True), topic_filter).socket.close()
    stage.client(mqtt5.connect("other", is_persistent=True), other_topic).socket.close()
    publisher = stage.client(mqtt5.connect("publisher"))
    with stage.beside_bystander():
        refused = publisher.count_refusals(jobs(2 * STORE_MEBIBYTES * 256, 4096, "tele/1"))
    retained = (mqtt5.publish(f"{other_topic}/{n}", bytes(4096), n, is_retained=True) for n in range(100))
    sessions = (mqtt5.connect(f"new-{n}", is_persistent=True) + mqtt5.subscribe([f"new/{n}"]) for n in range(100))
    others = {
        "another session's messages": publisher.count_refusals(jobs(100, 4096, other_topic)),
        "retained messages": publisher.count_refusals(retained),
        "new sessions": crowd.leave_sessions(stage.port, sessions),
    }
    time.sleep(SILENCE_SECONDS)
    mentions = sum(name in line for line in stage.site.file("log").read_text().splitlines())
    stage.report(
        Finding("refused: its own messages", "count", refused, at_least=1),
        *(Finding(f"refused, of 100: {what}", "count", count, at_most=0) for what, count in others.items()),
        Finding("log lines that name it", "count", mentions, at_least=1),
    )
