"""Eclipse Paho for Python."""

import paho.mqtt.client as mqtt
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho_client import Client
from support import PATIENCE, TRANSPORTS, Broker


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("version", [mqtt.MQTTv311, mqtt.MQTTv5])
def test_small_and_large_messages_arrive_at_every_qos(broker, version, transport):
    with Client(broker, transport, version) as subscriber, Client(broker, transport, version) as publisher:
        subscriber.subscribe("a/+")
        for qos in range(3):
            for payload in [b"", b"small", bytes(range(256)) * 400]:
                publisher.paho.publish("a/b", payload, qos).wait_for_publish(PATIENCE)
                message = subscriber.next()
                assert (message.topic, message.qos, message.payload) == ("a/b", qos, payload)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_filtered_subscription_gets_only_its_messages(broker, transport):
    with Client(broker, transport, mqtt.MQTTv5) as client:
        client.subscribe("sensor/+/temperature?location=roomA&value>25")
        for location, value in [("roomB", "30"), ("roomA", "20"), ("roomA", "30")]:
            properties = Properties(PacketTypes.PUBLISH)
            properties.UserProperty = [("location", location), ("value", value)]
            client.paho.publish("sensor/1/temperature", qos=1, properties=properties)
        assert client.next().properties.UserProperty == [("location", "roomA"), ("value", "30")]


def test_the_largest_packet_limit_is_one_that_paho_accepts(processes, tmp_path):
    broker = Broker.start(processes, tmp_path, "--set", "mqtt.max_packet_size=256MB")
    with Client(broker, "tcp", mqtt.MQTTv5, user=None) as client:
        client.subscribe("t")
        client.paho.publish("t", bytes(2_000_000))
        assert len(client.next().payload) == 2_000_000
