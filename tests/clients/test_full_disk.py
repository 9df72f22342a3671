"""Another program fills a real file system, which is mounted in a namespace of the test's own."""

import errno
import itertools
import json
import os
import queue
import signal
import subprocess
import threading
from pathlib import Path

import paho.mqtt.client as mqtt
import pytest
from support import BINARY, PATIENCE, Broker, four_shards, run, wait_until

QUOTA_EXCEEDED = 0x97
MOUNTS = {
    "tmpfs": "mount -t tmpfs -o size=64M,nr_inodes=200 none disk",
    "ext4": "truncate -s 64M image && mkfs.ext4 -q -b 4096 -m 0 -N 200 image && mount -o loop image disk",
    "ramfs": "mount -t ramfs none disk",
}


@pytest.fixture
def disk(request, processes, tmp_path):
    """The mount, as seen through the process that holds its namespace. It goes with that process."""
    (tmp_path / "disk").mkdir()
    script = MOUNTS[request.param] + " && echo mounted && exec cat"
    holder = processes.start("unshare", "--mount", "sh", "-c", script, cwd=tmp_path, stdin=subprocess.PIPE)
    if holder.stdout.readline() != "mounted\n":
        pytest.skip(f"cannot mount {request.param} here")
    return Path(f"/proc/{holder.pid}/cwd/disk")


def serve(disk):
    enter = ["nsenter", f"--target={disk.parts[2]}", "--mount", f"--wd={disk}"]
    ports = ["--mqtt", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    return [*enter, BINARY, "serve", *ports, "--cores", four_shards()]


def start(processes, disk):
    addresses = disk / "ringmq-data/addresses.json"
    process = processes.start(*serve(disk))

    def is_ready():
        assert process.poll() is None
        return addresses.exists() and json.loads(addresses.read_text())["pid"] == process.pid

    wait_until(is_ready)
    return process, Broker(disk, json.loads(addresses.read_text()))


class Filler:
    """Takes every block or inode, and then any that comes free, until the `with` ends."""

    def __init__(self, disk, resource):
        self.directory = disk / "filler"
        self.directory.mkdir()
        self.take_one = getattr(self, f"take_{resource}")
        self.names = itertools.count()
        self.done = threading.Event()
        self.thread = threading.Thread(target=self.keep_taking)

    def take_blocks(self):
        with open(self.directory / "blocks", "ab", buffering=0) as file:
            while True:
                file.write(bytes(4096))

    def take_inodes(self):
        (self.directory / str(next(self.names))).touch()

    def take_all(self):
        try:
            while True:
                self.take_one()
        except OSError as error:
            assert error.errno == errno.ENOSPC

    def keep_taking(self):
        while not self.done.wait(0.001):
            self.take_all()

    def __enter__(self):
        self.take_all()
        self.thread.start()

    def __exit__(self, *exception):
        self.done.set()
        self.thread.join()
        for path in self.directory.iterdir():
            path.unlink()


class Client:
    def __init__(self, broker, client_id, is_persistent=False):
        self.codes, self.messages = queue.Queue(), queue.Queue()
        self.paho = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, client_id, protocol=mqtt.MQTTv5)
        self.paho.on_connect = self.paho.on_publish = lambda _c, _u, _id, code, _p: self.codes.put(code.value)
        self.paho.on_subscribe = lambda _c, _u, _id, codes, _p: self.codes.put(codes[0].value)
        self.paho.on_message = lambda _c, _u, message: self.messages.put(message.payload)
        properties = mqtt.Properties(mqtt.PacketTypes.CONNECT)
        properties.SessionExpiryInterval = 3600 if is_persistent else 0
        self.paho.connect("127.0.0.1", broker.ports["tcp"], clean_start=not is_persistent, properties=properties)

    def __enter__(self):
        self.paho.loop_start()
        assert self.codes.get(timeout=PATIENCE) == 0
        return self

    def __exit__(self, *exception):
        self.paho.disconnect()
        self.paho.loop_stop()

    def subscribe(self, topic):
        self.paho.subscribe(topic, qos=1)
        assert self.codes.get(timeout=PATIENCE) == 1

    def publish(self, topic, payload):
        self.paho.publish(topic, payload, qos=1)
        return self.codes.get(timeout=PATIENCE)

    def receive(self):
        return self.messages.get(timeout=PATIENCE)


def numbered(number):
    return str(number).encode().ljust(10_000)


def park(broker, *client_ids):
    for client_id in client_ids:
        with Client(broker, client_id, is_persistent=True) as device:
            device.subscribe("stored")


def publish_until_refused(publisher, start):
    """The number of the first message that is refused."""
    for number in range(start, 10_000):
        if code := publisher.publish("stored", numbered(number)):
            assert code == QUOTA_EXCEEDED
            return number
    pytest.fail("nothing was refused")


def drain(broker, client_id, count):
    with Client(broker, client_id, is_persistent=True) as device:
        for number in range(count):
            assert device.receive() == numbered(number)
        # SUBACK follows the acknowledgements that were sent before it.
        device.subscribe("stored")


@pytest.mark.parametrize("resource", ["blocks", "inodes"])
@pytest.mark.parametrize("disk", ["tmpfs", "ext4"], indirect=True)
def test_a_broker_on_a_full_disk_refuses_drains_restarts_and_recovers(processes, disk, resource):
    process, broker = start(processes, disk)
    park(broker, "first", "second", "third")
    with Client(broker, "publisher") as publisher:
        assert [publisher.publish("stored", numbered(number)) for number in range(100)] == [0] * 100

    with Filler(disk, resource):
        with Client(broker, "publisher") as publisher:
            count = publish_until_refused(publisher, 100)
            publisher.subscribe("live")
            assert publisher.publish("live", b"needs no store") == 0
            assert publisher.receive() == b"needs no store"
        drain(broker, "first", count)

        for client_id, stop, status in [("second", signal.SIGTERM, 0), ("third", signal.SIGKILL, -9)]:
            process.send_signal(stop)
            assert process.wait(PATIENCE) == status
            process, broker = start(processes, disk)
            run(BINARY, "ctl", "status", cwd=disk)
            drain(broker, client_id, count)

    with Client(broker, "publisher") as publisher, Client(broker, "first", is_persistent=True) as device:
        wait_until(lambda: publisher.publish("stored", b"room again") == 0)
        assert device.receive() == b"room again"


@pytest.mark.parametrize("disk", ["tmpfs", "ext4"], indirect=True)
def test_draining_frees_room_on_a_disk_that_nobody_else_clears(processes, disk):
    _, broker = start(processes, disk)
    park(broker, "device")
    with Client(broker, "publisher") as publisher:
        assert [publisher.publish("stored", numbered(number)) for number in range(2000)] == [0] * 2000
        Filler(disk, "blocks").take_all()
        drain(broker, "device", publish_until_refused(publisher, 2000))
        wait_until(lambda: publisher.publish("stored", b"room again") == 0)


@pytest.mark.parametrize("disk", ["tmpfs"], indirect=True)
@pytest.mark.parametrize(("mode", "file"), [("sync", "head.new"), ("memory", "api-key")])
def test_a_first_start_without_room_names_the_file_and_the_cure(disk, mode, file):
    Filler(disk, "blocks").take_all()
    command = [*serve(disk), "--set", f"store.mode={mode}"]
    ended = subprocess.run(command, check=False, capture_output=True, text=True, timeout=PATIENCE)
    assert ended.returncode == 1
    assert file in ended.stderr and "free some space" in ended.stderr


@pytest.mark.parametrize("disk", ["ramfs"], indirect=True)
def test_a_file_system_that_reports_no_blocks_stores_messages(processes, disk):
    assert os.statvfs(disk).f_blocks == 0
    _, broker = start(processes, disk)
    park(broker, "device")
    with Client(broker, "publisher") as publisher:
        assert publisher.publish("stored", numbered(0)) == 0
    drain(broker, "device", 1)


@pytest.mark.parametrize(
    ("disk", "quota"), [("tmpfs", (64 << 20) - (64 << 20) // 20), ("ramfs", 16 << 30)], indirect=["disk"]
)
def test_the_default_quota_follows_the_size_of_the_disk(processes, disk, quota):
    start(processes, disk)
    assert json.loads(run(BINARY, "ctl", "status", "--json", cwd=disk))["store"]["quota_bytes"] == quota
