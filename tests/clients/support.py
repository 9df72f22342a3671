"""The broker as a child process."""

import itertools
import json
import os
import re
import subprocess
import time
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
BINARY = Path(os.environ["RINGMQ"]).resolve()
TRANSPORTS = ["tcp", "tls", "ws", "wss"]
USER, PASSWORD = "alice", "alice-secret"
# Seconds that a test waits for something that must happen.
PATIENCE = 60


def four_shards():
    cpus = itertools.cycle(sorted(os.sched_getaffinity(0)))
    return ",".join(str(next(cpus)) for _ in range(4))


def wait_until(holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def run(*command, **options):
    """The output of a command that must succeed."""
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=PATIENCE, **options).stdout


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (REPOSITORY / page).read_text(), re.MULTILINE | re.DOTALL)


class Processes(list):
    """Programs that run until the test is over."""

    def start(self, *command, **options):
        self.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options))
        return self[-1]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in reversed(self):
            process.kill()
            process.communicate()


class Broker:
    @classmethod
    def start(cls, processes, directory, *arguments):
        free_ports = ["--mqtt", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        process = processes.start(BINARY, "serve", *free_ports, *arguments, cwd=directory)
        addresses = directory / "ringmq-data/addresses.json"
        wait_until(lambda: addresses.exists() or process.poll() is not None)
        return cls(directory, json.loads(addresses.read_text()))

    def __init__(self, directory, addresses):
        self.directory = directory
        self.authority = str(directory / "authority.pem")
        self.key = (directory / "ringmq-data/api-key").read_text().strip()
        self.ports = {each["protocol"]: int(each["address"].split(":")[1]) for each in addresses["listeners"]}
        self.url = ("https://" if addresses["http"]["tls"] else "http://") + addresses["http"]["address"]

    def subscriptions(self):
        return json.loads(run(BINARY, "ctl", "subscriptions", "--json", cwd=self.directory))["data"]

    def wait_for_subscriptions(self, count):
        wait_until(lambda: len(self.subscriptions()) == count)

    def localise(self, text):
        """A passage of the manual, with this broker's port in place of the default one."""
        return text.replace("http://127.0.0.1:18083", self.url)
