"""Reloading a password file that mosquitto_passwd has changed."""

import json

from support import BINARY, PASSWORD, PATIENCE, USER, run


def test_only_another_password_disconnects_a_client(broker, processes):
    login = ["-h", "127.0.0.1", "-p", str(broker.ports["tcp"]), "-V", "mqttv5", "-u", USER, "-P", PASSWORD]
    device = processes.start("mosquitto_sub", *login, "-i", "device", "-t", "t")
    broker.wait_for_subscriptions(1)

    def set_password(password):
        run("mosquitto_passwd", "-b", "passwords", USER, password, cwd=broker.directory)
        run(BINARY, "ctl", "reload", cwd=broker.directory)

    set_password(PASSWORD)
    run("mosquitto_pub", *login, "-t", "t", "-q", "1", "-m", "still here")
    story = json.loads(run(BINARY, "ctl", "client", "device", "--json", cwd=broker.directory))
    assert story["state"] == "connected"
    assert story["client"].get("last_disconnect") is None
    assert device.poll() is None

    set_password("another")
    assert device.communicate(timeout=PATIENCE)[0] == "still here\n"
