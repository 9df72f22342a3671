"""Clients that have nothing to do with a disturbance, and time each of their waits."""

import itertools
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

from harness import mqtt, mqtt5

# Enough that every one of a few shards is likely to have one.
PUBLISHERS = 16
PAUSE_SECONDS = 0.001
# A longer wait counts as this long.
PATIENCE_SECONDS = 5


@dataclass
class Waits:
    longest: float = 0
    rounds_per_second: float = 0
    refusals: int = 0


def play_round(port: int, greeting: bytes, publisher: mqtt5.Client, topic: str) -> tuple[float, bool]:
    """A new client connects, subscribes and gets a message. Returns its longest wait, and whether it got in."""
    times, is_admitted = [time.monotonic()], True
    with mqtt5.Client(port, greeting) as subscriber, suppress(TimeoutError):
        subscriber.socket.settimeout(PATIENCE_SECONDS)
        if is_admitted := subscriber.is_accepted():
            times.append(time.monotonic())
            subscriber.send(mqtt5.subscribe([topic], 0))
            is_admitted = subscriber.is_subscribed()
        if is_admitted:
            times.append(time.monotonic())
            publisher.send(mqtt5.publish(topic, b"x"))
            subscriber.read(mqtt5.PUBLISH)
    times.append(time.monotonic())
    return max(later - earlier for earlier, later in itertools.pairwise(times)), is_admitted


def stand_by(port: int, credentials: tuple[str, ...], orders: Connection) -> None:
    """Plays rounds from one order to the next and answers with their waits, until the other end closes."""
    numbers = itertools.count()

    def greeting() -> bytes:
        return mqtt5.connect(f"bystander-{next(numbers)}", credentials=credentials)

    try:
        with ExitStack() as sockets:
            publishers = [sockets.enter_context(mqtt5.connected(port, greeting())) for _ in range(PUBLISHERS)]
            while orders.recv():
                orders.send(None)
                began, waits = time.monotonic(), list[tuple[float, bool]]()
                while not orders.poll(PAUSE_SECONDS) or not waits:
                    publisher = publishers[len(waits) % PUBLISHERS]
                    waits.append(play_round(port, greeting(), publisher, f"bench/bystander/{next(numbers)}"))
                orders.recv()
                admitted = sum(is_admitted for _, is_admitted in waits)
                orders.send(Waits(max(waits)[0], admitted / (time.monotonic() - began), len(waits) - admitted))
    except (mqtt.Mismatch, OSError) as error:
        orders.send(mqtt.Mismatch(f"the bystander failed: {error}"))
        # Stay until stopped, so that the next order does not meet a closed pipe.
        time.sleep(mqtt.PATIENCE_SECONDS)


class Bystander:
    """Has a process of its own, so that it waits for the broker and not for the interpreter."""

    def __init__(self, port: int, credentials: tuple[str, ...]) -> None:
        # A forked process would keep the disturbance's sockets open.
        context = multiprocessing.get_context("spawn")
        self._orders, theirs = context.Pipe()
        self._process = context.Process(target=stand_by, args=(port, credentials, theirs), daemon=True)
        self._process.start()
        theirs.close()

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._orders.close()

    def _order(self) -> Waits | None:
        self._orders.send(True)
        answer: Waits | mqtt.Mismatch | None = self._orders.recv()
        if isinstance(answer, mqtt.Mismatch):
            raise answer
        return answer

    @contextmanager
    def timing(self) -> Iterator[Waits]:
        """Yields the waits during the block, which are filled in when it ends."""
        waits = Waits()
        self._order()
        yield waits
        vars(waits).update(vars(self._order()))
