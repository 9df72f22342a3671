#!/usr/bin/env python3
"""An MQTT 3.1.1 device that answers sync requests. Needs `pip install paho-mqtt`.

MQTT 3 has no Response Topic and no Correlation Data. So the device and its callers agree on the
response topic, and the device answers every request exactly once, in the order of arrival.
"""

import argparse
import json

import paho.mqtt.client as mqtt

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--host", default="127.0.0.1")
parser.add_argument("--port", type=int, default=1883)
parser.add_argument("--id", default="1001", help="requests arrive on devices/ID/request")
options = parser.parse_args()
request_topic = f"devices/{options.id}/request"
response_topic = f"devices/{options.id}/response"


def on_connect(client, userdata, flags, reason, properties):
    if reason.is_failure:
        raise SystemExit(f"the broker refused the connection: {reason}")
    client.subscribe(request_topic, qos=1)


def on_subscribe(client, userdata, packet_id, reasons, properties):
    if reasons[0].is_failure:
        raise SystemExit(f"the broker refused the subscription: {reasons[0]}")
    print(f"answering requests on {request_topic}", flush=True)


def on_message(client, userdata, request):
    reply = {"result": "ok", "request": request.payload.decode(errors="replace")}
    # At QoS 1 a resent reply could be taken for the answer to the next request.
    client.publish(response_topic, json.dumps(reply), qos=0)


device = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, f"device-{options.id}", protocol=mqtt.MQTTv311)
device.on_connect = on_connect
device.on_subscribe = on_subscribe
device.on_message = on_message
try:
    device.connect(options.host, options.port)
except OSError as error:
    raise SystemExit(f"cannot reach {options.host}:{options.port}: {error}")
device.loop_forever()
