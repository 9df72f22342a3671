#!/usr/bin/env python3
"""An MQTT 5 device that answers sync requests. Needs `pip install paho-mqtt`.

Each request says where its reply goes (Response Topic) and how the broker will recognise it
(Correlation Data), so the device may answer in any order.
"""

import argparse
import json

import paho.mqtt.client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--host", default="127.0.0.1")
parser.add_argument("--port", type=int, default=1883)
parser.add_argument("--id", default="1001", help="requests arrive on devices/ID/request")
options = parser.parse_args()
request_topic = f"devices/{options.id}/request"


def on_connect(client, userdata, flags, reason, properties):
    if reason.is_failure:
        raise SystemExit(f"the broker refused the connection: {reason}")
    client.subscribe(request_topic, qos=1)


def on_subscribe(client, userdata, packet_id, reasons, properties):
    if reasons[0].is_failure:
        raise SystemExit(f"the broker refused the subscription: {reasons[0]}")
    print(f"answering requests on {request_topic}", flush=True)


def on_message(client, userdata, request):
    response_topic = getattr(request.properties, "ResponseTopic", None)
    if response_topic is None:
        return
    properties = Properties(PacketTypes.PUBLISH)
    properties.CorrelationData = getattr(request.properties, "CorrelationData", b"")
    properties.ContentType = "application/json"
    reply = {"result": "ok", "request": request.payload.decode(errors="replace")}
    client.publish(response_topic, json.dumps(reply), properties=properties)


device = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, f"device-{options.id}", protocol=mqtt.MQTTv5)
device.on_connect = on_connect
device.on_subscribe = on_subscribe
device.on_message = on_message
try:
    device.connect(options.host, options.port)
except OSError as error:
    raise SystemExit(f"cannot reach {options.host}:{options.port}: {error}")
device.loop_forever()
