"""The costliest single packets that the default limits allow."""

import itertools
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from harness import mqtt, mqtt5

from .stage import Stage

BODY_BYTES_MAX = 2**20 - 16
END_SESSION = b"\xe0\x07\0\x05\x11\0\0\0\0"


@dataclass
class Case:
    packet: Callable[[], bytes]
    before: Callable[[], bytes] = bytes
    has_expressions: bool = False


def filled(entries: Iterable[bytes]) -> bytes:
    """As many as fit into one packet."""
    body = bytearray()
    for entry in entries:
        if len(body) + len(entry) > BODY_BYTES_MAX:
            break
        body += entry
    return bytes(body)


def subscribe(filters: Iterable[str]) -> bytes:
    """Their options alternate, so that a repeated filter changes its subscription each time."""
    entries = (mqtt5.text(text) + bytes([1 + number % 2]) for number, text in enumerate(filters))
    return mqtt5.packet(0x82, b"\0\1\0" + filled(entries))


def unsubscribe(filters: Iterable[str]) -> bytes:
    return mqtt5.packet(0xA2, b"\0\1\0" + filled(map(mqtt5.text, filters)))


def publish(topic: str, properties: bytes = b"", payload: bytes = b"x") -> bytes:
    """At QoS 2."""
    return mqtt5.packet(0x34, mqtt5.text(topic) + b"\0\1" + mqtt5.with_length(properties) + payload)


def numbered(pattern: str, count: int = 10_000) -> list[str]:
    return [pattern.format(number) for number in range(count)]


def deep_filters() -> bytes:
    return subscribe(numbered("{}/" + "a/" * 126 + "#", 2000))


def mixed_wildcards() -> bytes:
    filters = ["/".join("+a"[number >> level % 13 & 1] for level in range(128)) for number in range(8000)]
    step = BODY_BYTES_MAX // (len(filters[-1]) + 3)
    return b"".join(subscribe(filters[start : start + step]) for start in range(0, len(filters), step))


def long_expressions() -> bytes:
    return subscribe(numbered("t?" + "&".join(f"k{key}>-{{0}}" for key in range(32)), 2500))


def groups() -> bytes:
    return subscribe(numbered("$share/{}/t"))


def every_key() -> bytes:
    return b"".join(mqtt5.user_property(f"k{key}", "1") for key in range(32))


def long_keys() -> bytes:
    return b"".join(mqtt5.user_property(f"{number * 40503 % 2**20:096x}", "") for number in range(10_000))


CASES = {
    "subscribe-repeated": Case(lambda: subscribe(itertools.repeat("a"))),
    "subscribe-different": Case(lambda: subscribe(numbered("{}", 200_000))),
    "subscribe-invalid": Case(lambda: subscribe(itertools.repeat(""))),
    "subscribe-deep": Case(deep_filters),
    "subscribe-long": Case(lambda: subscribe(numbered("{:060000}", 17))),
    "subscribe-groups": Case(groups),
    "subscribe-expressions": Case(long_expressions, has_expressions=True),
    "unsubscribe-prefix": Case(lambda: unsubscribe(itertools.repeat("a")), lambda: subscribe(numbered("a?{}"))),
    "unsubscribe-expressions": Case(lambda: unsubscribe(["t"]), long_expressions, True),
    "disconnect-deep": Case(lambda: END_SESSION, deep_filters),
    "disconnect-groups": Case(lambda: END_SESSION, groups),
    "disconnect-expressions": Case(lambda: END_SESSION, long_expressions, True),
    "publish-wildcards": Case(lambda: publish("/".join("a" * 128)), mixed_wildcards),
    "publish-groups": Case(lambda: publish("t", payload=bytes(4000)), groups),
    "publish-expressions": Case(lambda: publish("t", every_key()), long_expressions, True),
    "publish-properties": Case(lambda: publish("t", long_keys()), lambda: subscribe(["t?k=1"]), True),
}


def send_and_wait(client: mqtt5.Client, packets: bytes) -> None:
    """Until the broker has answered a PINGREQ behind them, or has closed the connection."""
    sender = threading.Thread(target=client.send, args=[packets + mqtt.PINGREQ])
    sender.start()
    with suppress(mqtt.Mismatch, ConnectionResetError):
        client.read_until(mqtt5.PINGRESP)
    sender.join()


def costly_packet(stage: Stage, case: Case, is_persistent: bool) -> None:
    sender, packet = stage.client(mqtt5.connect("sender", is_persistent=is_persistent)), case.packet()
    send_and_wait(sender, case.before())
    with stage.beside_bystander():
        send_and_wait(sender, packet)
