"""HTTP clients call the example devices, and Prometheus's own tool reads the metrics."""

import asyncio
import base64
import json
import ssl
import sys

import httpx
import paho.mqtt.client as mqtt
import pytest
from support import PATIENCE, REPOSITORY, code_blocks, run
from test_paho import Client

PATH = "/api/v5/plugin_api/emqx_sync_request/request"


def body(payload):
    topics = {"topic": "devices/1001/request", "response_topic": "devices/1001/response"}
    return {"timeout": f"{PATIENCE}s", "request": {**topics, "request_id": payload, "payload": payload}}


def echo(answer):
    """What an example device says that it was asked."""
    return json.loads(base64.b64decode(answer["response"]["payload"]))["request"]


@pytest.fixture(params=["device_mqtt5.py", "device_mqtt311.py"])
def broker_with_device(request, plain_broker, processes):
    script = REPOSITORY / "examples" / request.param
    device = processes.start(sys.executable, script, "--port", str(plain_broker.ports["tcp"]))
    assert device.stdout.readline() == "answering requests on devices/1001/request\n"
    return plain_broker


@pytest.mark.parametrize("option", ["--http1.1", "--http2-prior-knowledge", "-H Transfer-Encoding:chunked"])
def test_the_manuals_curl_command_gets_the_reply(broker_with_device, option):
    command = broker_with_device.localise(code_blocks("docs/sync-request.md", "sh")[0])
    output = run("sh", "-c", command.replace("curl", f"curl {option}"), cwd=broker_with_device.directory)
    assert echo(json.loads(output)) == '{"cmd":"reboot"}'


def test_the_manuals_python_program_gets_the_reply(broker_with_device):
    program = broker_with_device.localise(code_blocks("docs/sync-request.md", "python")[0])
    output = run(sys.executable, "-c", program, cwd=broker_with_device.directory)
    assert output == """b'{"result": "ok", "request": "ping"}'\n"""


def test_concurrent_calls_on_one_http2_connection_each_get_their_own_reply(broker_with_device):
    payloads = [f"call {number}" for number in range(200)]

    async def call_all():
        key, limits = tuple(broker_with_device.key.split(":")), httpx.Limits(max_connections=1)
        async with httpx.AsyncClient(http1=False, http2=True, auth=key, limits=limits, timeout=PATIENCE) as client:
            calls = (client.post(broker_with_device.url + PATH, json=body(payload)) for payload in payloads)
            return await asyncio.gather(*calls)

    assert [echo(answer.json()) for answer in asyncio.run(call_all())] == payloads


def test_http2_is_agreed_under_tls(broker):
    trust = ssl.create_default_context(cafile=broker.authority)
    with Client(broker, "wss", mqtt.MQTTv311) as device, httpx.Client(http2=True, verify=trust) as client:
        device.subscribe("devices/1001/request")
        device.paho.on_message = lambda paho, data, request: paho.publish("devices/1001/response", "pong")
        answer = client.post(broker.url + PATH, json=body("ping"), auth=tuple(broker.key.split(":")), timeout=PATIENCE)
    assert (answer.http_version, answer.json()["response"]["payload"]) == ("HTTP/2", "cG9uZw==")


def test_promtool_accepts_the_metrics(plain_broker):
    metrics = run("curl", "--fail", "-u", plain_broker.key, plain_broker.url + "/api/v5/prometheus/stats")
    assert "# TYPE" in metrics
    run("promtool", "check", "metrics", input=metrics)
