"""Many clients, let in a wave at a time."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

from . import mqtt, mqtt5

# Enough to share each sync of the store, and few enough for an accept queue.
WAVE_CLIENTS = 500


def waves(port: int, greetings: Iterable[bytes], sockets: ExitStack) -> Iterator[list[mqtt5.Client]]:
    remaining = iter(greetings)
    while wave := list(itertools.islice(remaining, WAVE_CLIENTS)):
        yield [sockets.enter_context(mqtt5.Client(port, greeting)) for greeting in wave]


def connect(port: int, greetings: Iterable[bytes], sockets: ExitStack) -> list[mqtt5.Client]:
    """Clients that stay connected until `sockets` closes. A greeting is a CONNECT."""
    clients = []
    for wave in waves(port, greetings, sockets):
        mqtt.require(all(client.is_accepted() for client in wave), "a client was refused")
        clients += wave
    return clients


def leave_sessions(port: int, greetings: Iterable[bytes]) -> int:
    """Each client sends its CONNECT and SUBSCRIBE, and leaves once they are answered. Returns how many were refused."""
    refused = 0
    with ExitStack() as sockets:
        for wave in waves(port, greetings, sockets):
            refused += sum(not (client.is_accepted() and client.is_subscribed()) for client in wave)
            sockets.close()
    return refused
