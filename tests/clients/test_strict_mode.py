"""Real subscribers keep receiving after someone sends text on which their libraries would choke."""

import socket

import pytest
import requests
from paho.mqtt.client import MQTTv5
from paho_client import Client
from support import PATIENCE, run

# A topic, and the value of a User Property.
TEXTS = [("t\x01", "v"), ("t\x7f", "v"), ("t\uffff", "v"), ("t", "two\nlines"), ("t", "\ufeff")]


def string(text):
    return len(text.encode()).to_bytes(2) + text.encode()


def sized(body):
    assert len(body) < 128
    return bytes([len(body)]) + body


def user_property(value):
    return sized(b"\x26" + string("key") + string(value))


def connect_packet(flags, will=b""):
    return b"\x10" + sized(string("MQTT") + bytes([5, flags, 0, 0, 0]) + string("sender") + will)


def send(broker, packets):
    """Client libraries refuse to send such text, so this writes bytes, and reads until the broker closes."""
    with socket.create_connection(("127.0.0.1", broker.ports["tcp"]), PATIENCE) as connection:
        connection.sendall(packets)
        return connection.makefile("rb").read()


def by_publish(broker, topic, value):
    retained_publish = b"\x33" + sized(string(topic) + b"\0\x01" + user_property(value) + b"x")
    return send(broker, connect_packet(0x02) + retained_publish + b"\xe0\0")


def by_will(broker, topic, value):
    disconnect_with_will = b"\xe0\x01\x04"
    return send(broker, connect_packet(0x2E, user_property(value) + string(topic) + string("x")) + disconnect_with_will)


def by_http(broker, topic, value):
    properties = {"user_properties": {"key": value}}
    body = {"topic": topic, "payload": "x", "qos": 1, "retain": True, "properties": properties}
    credentials = tuple(broker.key.split(":"))
    return requests.post(f"{broker.url}/api/v5/publish", json=body, auth=credentials, timeout=PATIENCE).content


@pytest.mark.parametrize("attempt", [by_publish, by_will, by_http])
@pytest.mark.parametrize("version", ["mqttv311", "mqttv5"])
def test_subscribers_get_the_next_message(plain_broker, version, attempt):
    subscribe = ["mosquitto_sub", "-h", "127.0.0.1", "-p", str(plain_broker.ports["tcp"]), "-V", version, "-t", "#"]
    persistent = [*subscribe, "-c", "-i", "archive", "-q", "1"]
    run(*persistent, "-E")
    with Client(plain_broker, "tcp", MQTTv5, user=None) as paho:
        paho.subscribe("#")
        for topic, value in TEXTS:
            answer = attempt(plain_broker, topic, value)
            assert b"mqtt.strict_mode" in answer or b"topic_name_invalid" in answer
        attempt(plain_broker, "harmless", "ü")
        assert paho.next().topic == "harmless"
    for command in (persistent, subscribe):
        assert run(*command, "-C", "1", "-v") == "harmless x\n"
