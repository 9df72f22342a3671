"""MQTT.js under Node."""

from pathlib import Path

import pytest
from support import PASSWORD, TRANSPORTS, USER, run

SCHEMES = {"tcp": "mqtt", "tls": "mqtts", "ws": "ws", "wss": "wss"}


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("level", ["4", "5"])
def test_messages_and_a_will_arrive(broker, level, transport):
    url = f"{SCHEMES[transport]}://127.0.0.1:{broker.ports[transport]}/mqtt"
    script = Path(__file__).with_name("exchange.js")
    assert run("node", script, url, level, USER, PASSWORD, broker.authority) == "exchanged\n"
