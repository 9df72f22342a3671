"""Just enough of MQTT 3.1.1 to send prebuilt bytes in bulk and to compare what comes back."""

import socket
import struct

PATIENCE_SECONDS = 30
CONNACK, CONNACK_RESUMED = b"\x20\x02\x00\x00", b"\x20\x02\x01\x00"
PINGREQ, PINGRESP = b"\xc0\x00", b"\xd0\x00"


class Mismatch(Exception):
    """The broker did something other than what was due."""


def require(condition, fault):
    if not condition:
        raise Mismatch(fault)


def text(value):
    return len(value).to_bytes(2) + value


def packet(first_byte, body):
    head, length = [first_byte], len(body)
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length]) + body


def connect(client_id, is_persistent=False, credentials=()):
    flags = (0 if is_persistent else 0x02) | (0xC0 if credentials else 0)
    return packet(0x10, text(b"MQTT") + bytes([4, flags, 0, 0]) + b"".join(map(text, [client_id, *credentials])))


def subscribe(topic_filter, qos):
    return packet(0x82, b"\x00\x01" + text(topic_filter) + bytes([qos]))


def suback(qos):
    return b"\x90\x03\x00\x01" + bytes([qos])


def publish(topic, payload, packet_id=b"", is_retained=False):
    """At QoS 1 if it has a packet id."""
    return packet(0x30 | bool(packet_id) << 1 | is_retained, text(topic) + packet_id + payload)


def packet_id(number):
    return (number % 65535 + 1).to_bytes(2)


def pubacks(packet_ids):
    return b"".join(b"\x40\x02" + each for each in packet_ids)


class Client:
    def __init__(self, port, first_bytes, source=None):
        self.socket = socket.socket()
        self.socket.settimeout(PATIENCE_SECONDS)
        if source:
            self.socket.bind((source, 0))
        self.socket.connect(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Closing resets, so that 100,000 connections leave no ports in TIME_WAIT.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.send = self.socket.sendall
        self.send(first_bytes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def receive(self, size_max):
        if not (data := self.socket.recv(min(size_max, 2**18))):
            raise Mismatch("the broker closed the connection")
        return data

    def expect(self, due, what):
        offset = 0
        while offset < len(due):
            data = self.receive(len(due) - offset)
            if not due.startswith(data, offset):
                raise Mismatch(f"did not get {what}")
            offset += len(data)

    def batches(self, count, size):
        """Yields `count` packets of one size, in lists, as they arrive."""
        rest = b""
        while count:
            data = rest + self.receive(count * size - len(rest))
            whole = len(data) // size
            count, rest = count - whole, data[whole * size :]
            yield [data[start : start + size] for start in range(0, whole * size, size)]

    def publish_acknowledged(self, count, build):
        """Sends `build(number)` for each number, with at most 1,000 unacknowledged."""
        due = b""
        for start in range(0, count, 500):
            numbers = range(start, min(start + 500, count))
            self.send(b"".join(map(build, numbers)))
            self.expect(due, "each PUBACK in order")
            due = pubacks(map(packet_id, numbers))
        self.expect(due, "each PUBACK in order")


def connected(port, client_id, topic_filter=None, qos=0, is_persistent=False):
    """A client with a new session, and with one subscription if a filter is given."""
    client = Client(port, connect(client_id, is_persistent))
    client.expect(CONNACK, "a CONNACK")
    if topic_filter:
        client.send(subscribe(topic_filter, qos))
        client.expect(suback(qos), "a SUBACK")
    return client
