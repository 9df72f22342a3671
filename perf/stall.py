#!/usr/bin/env python3
"""Sends the costliest packets that the default limits allow, and times a bystander meanwhile.

The bystander subscribes over and over. Each SUBACK needs an answer from every shard, so it waits
for whichever is busy. The exit status is 1 if it waits 50 ms for one.
"""

import argparse
import itertools
import os
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import brokers, mqtt

WAIT_SECONDS_MAX = 0.05
BODY_BYTES_MAX = 2**20 - 16
SHARDS = 4


@dataclass
class Case:
    name: str
    packet: bytes
    before: bytes = b""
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
    entries = (mqtt.text(text.encode()) + bytes([1 + number % 2]) for number, text in enumerate(filters))
    return bytes(mqtt.packet(0x82, b"\0\1\0" + filled(entries)))


def unsubscribe(filters: Iterable[str]) -> bytes:
    return bytes(mqtt.packet(0xA2, b"\0\1\0" + filled(mqtt.text(text.encode()) for text in filters)))


def publish(topic: str, properties: bytes = b"", payload: bytes = b"x") -> bytes:
    return bytes(mqtt.packet(0x34, mqtt.text(topic.encode()) + b"\0\1" + mqtt.packet(0, properties)[1:] + payload))


def numbered(pattern: str, count: int = 10_000) -> list[str]:
    return [pattern.format(number) for number in range(count)]


def in_packets(filters: list[str]) -> bytes:
    step = BODY_BYTES_MAX // (len(filters[-1]) + 3)
    return b"".join(subscribe(filters[start : start + step]) for start in range(0, len(filters), step))


def cases() -> Iterator[Case]:
    deep = numbered("{}/" + "a/" * 126 + "#", 2000)
    mixed = ["/".join("+a"[number >> level % 13 & 1] for level in range(128)) for number in range(8000)]
    clauses = numbered("t?" + "&".join(f"k{key}>-{{0}}" for key in range(32)), 2500)
    groups = numbered("$share/{}/t")
    pairs = b"".join(b"\x26" + mqtt.text(b"%096x" % (number * 40503 % 2**20)) + b"\0\0" for number in range(10_000))
    keys = b"".join(b"\x26" + mqtt.text(b"k%d" % key) + mqtt.text(b"1") for key in range(32))
    end_session = b"\xe0\x07\0\x05\x11\0\0\0\0"
    yield Case("SUBSCRIBE of one filter, repeated", subscribe(itertools.repeat("a")))
    yield Case("SUBSCRIBE of different filters", subscribe(numbered("{}", 200_000)))
    yield Case("SUBSCRIBE of invalid filters", subscribe(itertools.repeat("")))
    yield Case("SUBSCRIBE of deep filters", subscribe(deep))
    yield Case("SUBSCRIBE of long filters", subscribe(numbered("{:060000}", 17)))
    yield Case("SUBSCRIBE of shared groups", subscribe(groups))
    yield Case("SUBSCRIBE of long expressions", subscribe(clauses), has_expressions=True)
    yield Case("UNSUBSCRIBE of a prefix, repeated", unsubscribe(itertools.repeat("a")), subscribe(numbered("a?{}")))
    yield Case("UNSUBSCRIBE of all expressions", unsubscribe(["t"]), subscribe(clauses), True)
    yield Case("DISCONNECT that ends deep filters", end_session, subscribe(deep))
    yield Case("DISCONNECT that ends shared groups", end_session, subscribe(groups))
    yield Case("DISCONNECT that ends expressions", end_session, subscribe(clauses), True)
    yield Case("PUBLISH through mixed wildcards", publish("/".join("a" * 128)), in_packets(mixed))
    yield Case("PUBLISH to shared groups", publish("t", payload=bytes(4000)), subscribe(groups))
    yield Case("PUBLISH through long expressions", publish("t", keys), subscribe(clauses), True)
    yield Case("PUBLISH of User Properties", publish("t", pairs), subscribe(["t?k=1"]), True)


def send_and_wait(client: socket.socket, packets: bytes) -> None:
    """Until the broker has answered a PINGREQ behind them, or has closed the connection."""
    sender = threading.Thread(target=client.sendall, args=[packets + mqtt.PINGREQ])
    sender.start()
    unread = bytearray()
    while data := client.recv(2**18):
        unread += data
        while size := packet_size(unread):
            if unread.startswith(mqtt.PINGRESP):
                return sender.join()
            del unread[:size]
    return sender.join()


def packet_size(data: bytearray) -> int:
    """Of the first packet, or 0 while that is not whole."""
    length = 0
    for index, byte in enumerate(data[1:5]):
        length |= (byte & 127) << 7 * index
        if byte < 128:
            return 2 + index + length if len(data) >= 2 + index + length else 0
    return 0


def longest_wait(port: int, case: Case, is_persistent: bool) -> float:
    expiry = b"\x05\x11\0\0\x0e\x10" if is_persistent else b"\0"
    connect = mqtt.packet(0x10, mqtt.text(b"MQTT") + b"\x05\x02\0\0" + expiry + mqtt.text(b"sender"))
    with mqtt.Client(port, connect) as sender, mqtt.connected(port, b"bystander") as bystander:
        sender.socket.settimeout(120)
        bystander.socket.settimeout(120)
        send_and_wait(sender.socket, case.before)
        work = threading.Thread(target=send_and_wait, args=[sender.socket, case.packet])
        work.start()
        waits: list[float] = []
        rounds_after = 20
        while rounds_after:
            began = time.monotonic()
            bystander.send(mqtt.subscribe(b"own/%d" % (len(waits) % 5000), 0))
            bystander.expect(mqtt.suback(0), "a SUBACK")
            waits.append(time.monotonic() - began)
            rounds_after -= not work.is_alive()
            time.sleep(0.001)
        return max(waits)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ringmq", type=Path, required=True, help="the binary")
    broker = brokers.RingMq(parser.parse_args().ringmq.resolve())
    cores = list(itertools.islice(itertools.cycle(sorted(os.sched_getaffinity(0))), SHARDS))
    print("| Packet | Clean session | Persistent session |\n|---|---|---|")
    longest = 0.0
    for case in cases():
        settings = ["mqtt.subscription_message_filter=enable"] if case.has_expressions else []
        waits = []
        for is_persistent in (False, True):
            with broker.running(tempfile.gettempdir(), cores, settings=settings) as (site, _):
                waits.append(longest_wait(site.port, case, is_persistent))
        print(f"| {case.name} |", *(f"{wait * 1000:.0f} ms |" for wait in waits), flush=True)
        longest = max(longest, *waits)
    return int(longest >= WAIT_SECONDS_MAX)


if __name__ == "__main__":
    sys.exit(main())
