"""A Mosquitto broker that bridges to RingMQ with its default settings."""

import socket

import pytest
from paho.mqtt.client import MQTTv5
from paho.mqtt.subscribeoptions import SubscribeOptions
from paho_client import Client
from support import PATIENCE, Broker, four_shards, wait_until

pytestmark = pytest.mark.parametrize("version", ["mqttv31", "mqttv311", "mqttv50"])

# Mosquitto names a bridge after the host and the connection.
STATE = f"$SYS/broker/connection/{socket.gethostname()}.edge/state"
# The pattern is the sample in Mosquitto's manual.
ACL = """
topic read #
topic read $SYS/#
topic write open/#
pattern write $SYS/broker/connection/%c/state
"""


class Edge:
    """A Mosquitto whose bridge is up."""

    def __init__(self, processes, hub, version):
        with socket.create_server(("127.0.0.1", 0)) as placeholder:
            port = placeholder.getsockname()[1]
        self.ports = {"tcp": port}
        config = hub.directory / "mosquitto.conf"
        config.write_text(
            f"listener {port} 127.0.0.1\nallow_anonymous true\n"
            f"connection edge\naddress 127.0.0.1:{hub.ports['tcp']}\n"
            f"topic # both 1\nbridge_protocol_version {version}\n"
        )
        self.process = processes.start("mosquitto", "-c", config)
        wait_until(lambda: any(each["topic"] == "#" for each in hub.subscriptions()))


class Peer(Client):
    def __init__(self, broker):
        super().__init__(broker, "tcp", MQTTv5, user=None)

    def watch(self, topic_filter):
        self.paho.subscribe(topic_filter, options=SubscribeOptions(qos=1, retainAsPublished=True))
        assert self.next().value == 1

    def publish(self, topic, retain=False):
        self.paho.publish(topic, "x", qos=1, retain=retain).wait_for_publish(PATIENCE)

    def hear(self):
        message = self.next()
        return message.topic, message.payload.decode(), message.retain


@pytest.fixture
def guarded_broker(processes, tmp_path):
    (tmp_path / "acl").write_text(ACL)
    return Broker.start(processes, tmp_path, "--set", "auth.acl_file=acl", "--cores", four_shards())


def test_messages_cross_once_in_each_direction_and_keep_their_retain_flag(plain_broker, processes, version):
    edge = Edge(processes, plain_broker, version)
    with Peer(plain_broker) as at_hub, Peer(edge) as at_edge:
        at_hub.watch("open/#")
        at_edge.watch("open/#")
        # An echo would travel ahead of the next message in its direction.
        for number, (sender, retain) in enumerate(
            [(at_edge, True), (at_hub, True), (at_edge, False), (at_hub, False)] * 2
        ):
            sender.publish(f"open/{number}", retain)
            assert [at_hub.hear(), at_edge.hear()] == [(f"open/{number}", "x", retain)] * 2
    for side in (plain_broker, edge):
        with Peer(side) as latecomer:
            for topic in ("open/0", "open/1"):
                latecomer.watch(topic)
                assert latecomer.hear() == (topic, "x", True)


@pytest.mark.parametrize("hub", ["plain_broker", "guarded_broker"])
def test_the_state_topic_follows_the_bridge(request, hub, processes, version):
    hub = request.getfixturevalue(hub)
    with Peer(hub) as monitor:
        monitor.watch("$SYS/broker/connection/#")
        edge = Edge(processes, hub, version)
        assert monitor.hear() == (STATE, "1", True)
        edge.process.kill()
        assert monitor.hear() == (STATE, "0", True)
    with Peer(hub) as latecomer:
        latecomer.watch(STATE)
        assert latecomer.hear() == (STATE, "0", True)


def test_a_forbidden_message_holds_up_none_behind_it(guarded_broker, processes, version):
    edge = Edge(processes, guarded_broker, version)
    with Peer(guarded_broker) as at_hub, Peer(edge) as at_edge:
        at_hub.watch("+/t")
        # More than Mosquitto keeps in flight, so that a missing acknowledgement would stall it.
        for _ in range(25):
            at_edge.publish("shut/t")
            at_edge.publish("open/t")
        assert [at_hub.hear() for _ in range(25)] == [("open/t", "x", False)] * 25
