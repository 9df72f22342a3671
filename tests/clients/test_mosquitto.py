"""mosquitto_pub and mosquitto_sub. Debian builds them without WebSocket."""

import subprocess

import pytest
from support import PASSWORD, PATIENCE, USER, run

VERSIONS = ["mqttv31", "mqttv311", "mqttv5"]


def options(broker, version, transport="tcp", password=PASSWORD):
    tls = ["--cafile", broker.authority] if transport == "tls" else []
    return ["-h", "127.0.0.1", "-p", str(broker.ports[transport]), "-V", version, "-u", USER, "-P", password, *tls]


@pytest.mark.parametrize("transport", ["tcp", "tls"])
@pytest.mark.parametrize("version", VERSIONS)
def test_a_subscriber_hears_every_version_at_every_qos(broker, processes, version, transport):
    subscriber = processes.start(
        "mosquitto_sub", *options(broker, version, transport), "-t", "a/#", "-q", "2", "-C", "9", "-F", "%q %p"
    )
    broker.wait_for_subscriptions(1)
    sent = [f"{qos} {sender}" for sender in VERSIONS for qos in "012"]
    for line in sent:
        qos, sender = line.split()
        run("mosquitto_pub", *options(broker, sender, transport), "-t", "a/b", "-q", qos, "-m", sender)
    assert sorted(subscriber.communicate(timeout=PATIENCE)[0].splitlines()) == sorted(sent)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_persistent_session_gets_what_it_missed(broker, version):
    subscribe = ["mosquitto_sub", *options(broker, version), "-c", "-i", "device", "-q", "1", "-t", "t"]
    run(*subscribe, "-E")
    run("mosquitto_pub", *options(broker, version), "-t", "t", "-q", "1", "-m", "missed")
    assert run(*subscribe, "-C", "1") == "missed\n"


def test_a_wrong_password_is_refused(broker):
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        run("mosquitto_pub", *options(broker, "mqttv5", password="guess"), "-t", "t", "-n")
    assert refusal.value.returncode == 0x86


@pytest.mark.parametrize("version", VERSIONS)
def test_the_usual_health_check_gets_a_message(broker, version):
    assert run("mosquitto_sub", *options(broker, version), "-t", "$SYS/#", "-C", "1", "-W", "3").strip()
