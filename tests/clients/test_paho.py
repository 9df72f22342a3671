"""Eclipse Paho for Python."""

import queue

import paho.mqtt.client as mqtt
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from support import PASSWORD, PATIENCE, TRANSPORTS, USER


class Client:
    def __init__(self, broker, transport, version):
        self.events = queue.Queue()
        self.paho = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2,
            protocol=version,
            transport="websockets" if transport in ("ws", "wss") else "tcp",
        )
        if transport in ("tls", "wss"):
            self.paho.tls_set(broker.authority)
        self.paho.username_pw_set(USER, PASSWORD)
        self.paho.on_connect = lambda client, data, flags, reason, properties: self.events.put(reason)
        self.paho.on_subscribe = lambda client, data, packet_id, reasons, properties: self.events.put(reasons[0])
        self.paho.on_message = lambda client, data, message: self.events.put(message)
        self.paho.connect("127.0.0.1", broker.ports[transport])

    def __enter__(self):
        self.paho.loop_start()
        assert not self.next().is_failure
        return self

    def __exit__(self, *exception):
        self.paho.disconnect()
        self.paho.loop_stop()

    def next(self):
        return self.events.get(timeout=PATIENCE)

    def subscribe(self, topic_filter):
        self.paho.subscribe(topic_filter, qos=2)
        assert self.next().value == 2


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
