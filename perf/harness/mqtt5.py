"""Just enough of MQTT 5 to play many kinds of client, and to read reason codes."""

import itertools
import time
from collections import deque
from collections.abc import Iterable
from typing import Self

from . import mqtt

CONNACK, PUBLISH, PUBACK, SUBACK, PINGRESP = 2, 3, 4, 9, 13
FIRST_ERROR_CODE = 0x80
# Below every broker's Receive Maximum.
UNACKNOWLEDGED_MAX = 1000
# Each has its own ephemeral ports.
SOURCE_ADDRESSES = itertools.cycle(f"127.2.0.{number}" for number in range(1, 251))


def packet(first_byte: int, body: bytes) -> bytes:
    return bytes(mqtt.packet(first_byte, body))


def text(value: str) -> bytes:
    return bytes(mqtt.text(value.encode()))


def with_length(properties: bytes) -> bytes:
    return packet(0, properties)[1:]


def user_property(key: str, value: str) -> bytes:
    return b"\x26" + text(key) + text(value)


def connect(
    client_id: str,
    *,
    is_persistent: bool = False,
    resumes: bool = False,
    receive_maximum: int = 0,
    retained_will: str = "",
    credentials: tuple[str, ...] = (),
) -> bytes:
    flags = 0x02 * (not resumes) | 0x24 * bool(retained_will) | 0xC0 * bool(credentials)
    properties = b"\x11" + (3600).to_bytes(4) if is_persistent else b""
    properties += b"\x21" + receive_maximum.to_bytes(2) if receive_maximum else b""
    will = b"\0" + text(retained_will) + text("offline") if retained_will else b""
    payload = text(client_id) + will + b"".join(map(text, credentials))
    return packet(0x10, text("MQTT") + bytes([5, flags, 0, 0]) + with_length(properties) + payload)


def subscribe(filters: Iterable[str], qos: int = 1) -> bytes:
    return packet(0x82, b"\0\1\0" + b"".join(text(each) + bytes([qos]) for each in filters))


def publish(
    topic: str, payload: bytes, number: int | None = None, *, is_retained: bool = False, properties: bytes = b""
) -> bytes:
    """At QoS 1 if it has a number, which gives it its packet id."""
    packet_id = b"" if number is None else mqtt.packet_id(number)
    body = text(topic) + packet_id + with_length(properties) + payload
    return packet(0x30 | bool(packet_id) << 1 | is_retained, body)


def puback(message: bytes) -> bytes:
    """For the body of a PUBLISH at QoS 1."""
    topic_end = 2 + int.from_bytes(message[:2])
    return b"\x40\x02" + message[topic_end : topic_end + 2]


def body_bounds(data: bytes, start: int) -> tuple[int, int] | None:
    """Of the packet at `start`, once that is whole."""
    length = 0
    for index, byte in enumerate(data[start + 1 : start + 5]):
        length |= (byte & 127) << 7 * index
        if byte < 128:
            end = start + 2 + index + length
            return (end - length, end) if end <= len(data) else None
    return None


class Client(mqtt.Client):
    def __init__(self, port: int, first_bytes: bytes) -> None:
        super().__init__(port, first_bytes, next(SOURCE_ADDRESSES))
        self.partial = b""
        self.packets: deque[tuple[int, bytes]] = deque()

    def __enter__(self) -> Self:
        return self

    def next_packet(self) -> tuple[int, bytes]:
        """Its type and its body."""
        while not self.packets:
            data, start = self.partial + self.receive(2**18), 0
            while bounds := body_bounds(data, start):
                self.packets.append((data[start] >> 4, data[bounds[0] : bounds[1]]))
                start = bounds[1]
            self.partial = data[start:]
        return self.packets.popleft()

    def read(self, kind: int) -> bytes:
        """The body of the next packet, which must be of this type."""
        found, body = self.next_packet()
        mqtt.require(found == kind, f"expected a packet of type {kind}, and got type {found}: {body[:80]!r}")
        return body

    def read_until(self, kind: int) -> None:
        while self.next_packet()[0] != kind:
            pass

    def is_accepted(self) -> bool:
        return self.read(CONNACK)[1] < FIRST_ERROR_CODE

    def is_subscribed(self) -> bool:
        return self.read(SUBACK)[-1] < FIRST_ERROR_CODE

    def is_acknowledged(self) -> bool:
        return self.read(PUBACK)[2:3] < bytes([FIRST_ERROR_CODE])

    def count_refusals(self, messages: Iterable[bytes], rate: float = float("inf")) -> int:
        """Publishes them, at most `rate` a second, and waits for each PUBACK."""
        remaining, began = iter(messages), time.monotonic()
        sent = unacknowledged = refused = 0
        while batch := list(itertools.islice(remaining, 50)):
            while unacknowledged + len(batch) > UNACKNOWLEDGED_MAX:
                refused += not self.is_acknowledged()
                unacknowledged -= 1
            time.sleep(max(0, began + sent / rate - time.monotonic()))
            self.send(b"".join(batch))
            sent += len(batch)
            unacknowledged += len(batch)
        return refused + sum(not self.is_acknowledged() for _ in range(unacknowledged))

    def publish_all(self, messages: Iterable[bytes], rate: float = float("inf")) -> None:
        refused = self.count_refusals(messages, rate)
        mqtt.require(not refused, f"{refused:,} messages were refused")

    def take_messages(self, seconds: float) -> list[bytes]:
        """Acknowledges and returns the QoS 1 messages that have come, or that come first within this time."""
        self.socket.settimeout(seconds)
        try:
            messages = [self.read(PUBLISH)]
        except TimeoutError:
            return []
        finally:
            self.socket.settimeout(mqtt.PATIENCE_SECONDS)
        messages += [self.read(PUBLISH) for _ in range(len(self.packets))]
        self.send(b"".join(map(puback, messages)))
        return messages


def connected(port: int, greeting: bytes, *filters: str, qos: int = 1) -> Client:
    """A client whose CONNECT, and whose subscriptions if it has any, have been accepted."""
    client = Client(port, greeting)
    mqtt.require(client.is_accepted(), "a client was refused")
    if filters:
        client.send(subscribe(filters, qos))
        mqtt.require(client.is_subscribed(), "a subscription was refused")
    return client
