"""Real clients against the binary that RINGMQ names, with `ringmq-bench` beside it:

    pip install -r tests/clients/requirements.txt && npm ci --prefix tests/clients
    RINGMQ=target/debug/ringmq pytest tests/clients

They also need curl, openssl, promtool, and Mosquitto with its clients.
"""

import subprocess

import pytest
from support import PASSWORD, TRANSPORTS, USER, Broker, Processes, four_shards

CONFIG = """
auth.password_file = "passwords"
mqtt.subscription_message_filter = "enable"
http.tls = { certfile = "server.pem", keyfile = "server.key" }
"""


@pytest.fixture
def processes():
    with Processes() as processes:
        yield processes


@pytest.fixture
def plain_broker(processes, tmp_path):
    """Default settings: anonymous MQTT, and HTTP without TLS."""
    return Broker.start(processes, tmp_path, "--cores", four_shards())


@pytest.fixture
def broker(processes, tmp_path):
    """Passwords, filters, a listener for each transport, and HTTP over TLS."""
    for command in [
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=authority"
        " -addext keyUsage=keyCertSign -keyout authority.key -out authority.pem",
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -CA authority.pem -CAkey authority.key"
        " -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.pem",
        f"mosquitto_passwd -c -b passwords {USER} {PASSWORD}",
    ]:
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    config = CONFIG
    for transport in TRANSPORTS:
        config += f'[[listeners]]\nbind = "127.0.0.1:0"\nprotocol = "{transport}"\n'
        if transport in ("tls", "wss"):
            config += 'tls = { certfile = "server.pem", keyfile = "server.key" }\n'
    (tmp_path / "ringmq.toml").write_text(config)
    return Broker.start(processes, tmp_path, "--config", "ringmq.toml", "--cores", four_shards())
