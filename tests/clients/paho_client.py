"""A client of Eclipse Paho that hands out what it receives in order."""

import queue

import paho.mqtt.client as mqtt
from support import PASSWORD, PATIENCE, USER


class Client:
    def __init__(self, broker, transport, version, user=USER):
        self.events = queue.Queue()
        self.paho = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2,
            protocol=version,
            transport="websockets" if transport in ("ws", "wss") else "tcp",
        )
        if transport in ("tls", "wss"):
            self.paho.tls_set(broker.authority)
        if user:
            self.paho.username_pw_set(user, PASSWORD)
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
