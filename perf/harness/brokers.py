"""Configures, starts and stops each broker, on loopback only."""

import base64
import getpass
import hashlib
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

USER, PASSWORD = "user0", "benchmark"
START_SECONDS_MAX = 20


class StartError(Exception):
    pass


@dataclass
class Site:
    """Where and how one process of a broker runs."""

    directory: Path
    cores: list
    port: int
    http_port: int
    transport: str
    has_users: bool
    settings: list
    environment: dict | None = None

    @property
    def is_secure(self):
        return self.transport in ("tls", "wss")

    @property
    def api_key(self):
        """The one that RingMQ makes at its first start."""
        return self.file("data/api-key").read_text().strip()

    def file(self, name):
        return self.directory / name

    def write(self, name, lines):
        self.file(name).write_text("\n".join(lines) + "\n")
        self.file(name).chmod(0o600)
        return self.file(name)


class Broker:
    name: str
    transports = ("tcp", "tls", "ws", "wss")

    def __init__(self, binary):
        self.binary = binary

    def version(self):
        output = subprocess.run([self.binary, self.version_option], capture_output=True, text=True).stdout
        return re.search(r"\d+\.\d+\.\d+", output)[0]

    def ports(self, site):
        return [site.port]

    def bench_options(self, site):
        options = {"--mqtt": f"127.0.0.1:{site.port}"}
        if site.is_secure:
            options["--ca-file"] = site.file("certificate.pem")
        if site.has_users:
            options |= {"--username": USER, "--password": PASSWORD}
        return options

    @contextmanager
    def running(self, workspace, cores, transport="tcp", users=0, settings=(), environment=None):
        """Yields the site and the process of a broker that has just started, with no state."""
        with tempfile.TemporaryDirectory(dir=workspace) as directory:
            site = Site(Path(directory), cores, *free_ports(2), transport, users > 0, settings, environment)
            if site.is_secure:
                write_certificate(site)
            if users:
                write_users(site, users)
            with self.running_at(site) as process:
                yield site, process

    @contextmanager
    def running_at(self, site, seconds_max=START_SECONDS_MAX):
        """Yields a process that listens, with whatever state the site holds."""
        with site.file("log").open("a") as log:
            command, environment = pinned(site.cores, self.command(site)), os.environ | (site.environment or {})
            process = subprocess.Popen(command, stdout=log, stderr=log, cwd=site.directory, env=environment)
        try:
            wait_until_listening(process, site, self.ports(site), seconds_max)
            yield process
        finally:
            process.kill()
            process.wait()

    @contextmanager
    def restarted(self, site, killed, seconds_max=START_SECONDS_MAX):
        """Sends SIGKILL, and yields a new process on the same data and the time at which it started."""
        killed.kill()
        killed.wait()
        began = time.monotonic()
        with self.running_at(site, seconds_max) as process:
            yield process, began


class RingMq(Broker):
    name, title, version_option = "ringmq", "RingMQ", "--version"

    def command(self, site):
        def quoted(name):
            return json.dumps(str(site.file(name)), ensure_ascii=False)

        lines = ["[[listeners]]", f'bind = "127.0.0.1:{site.port}"', f'protocol = "{site.transport}"']
        if site.is_secure:
            lines += ["[listeners.tls]", f"certfile = {quoted('certificate.pem')}", f"keyfile = {quoted('key.pem')}"]
        if site.has_users:
            lines += ["[auth]", f"password_file = {quoted('passwords')}", f"acl_file = {quoted('acl')}"]
        return [
            *(self.binary, "serve", "--config", site.write("ringmq.toml", lines)),
            *("--http", f"127.0.0.1:{site.http_port}", "--data-dir", site.file("data")),
            *("--cores", ",".join(map(str, site.cores))),
            *(f"--set={setting}" for setting in site.settings),
        ]

    def ports(self, site):
        return [site.port, site.http_port]

    def bench_options(self, site):
        return super().bench_options(site) | {"--http": f"127.0.0.1:{site.http_port}", "--api-key": site.api_key}


class FlashMq(Broker):
    name, title, version_option = "flashmq", "FlashMQ", "--version"

    def command(self, site):
        lines = [
            f"thread_count {len(site.cores)}",
            f"allow_anonymous {str(not site.has_users).lower()}",
            "log_level warning",
            # Raised until it drops nothing.
            "max_qos_msg_pending_per_client 65535",
            "max_qos_bytes_pending_per_client 1073741824",
            "client_max_write_buffer_size 268435456",
        ]
        if site.has_users:
            lines += [f"mosquitto_password_file {site.file('passwords')}", f"mosquitto_acl_file {site.file('acl')}"]
        lines += ["listen {", f"port {site.port}", "inet_protocol ip4", "inet4_bind_address 127.0.0.1"]
        lines += ["tcp_nodelay true", f"protocol {'websockets' if site.transport in ('ws', 'wss') else 'mqtt'}"]
        if site.is_secure:
            lines += [f"fullchain {site.file('certificate.pem')}", f"privkey {site.file('key.pem')}"]
        return [self.binary, "--config-file", site.write("flashmq.conf", lines + ["}"])]


class Mosquitto(Broker):
    name, title, version_option = "mosquitto", "Mosquitto", "-h"
    # WebSocket is an option of its build, which packages often leave out.
    transports = ("tcp", "tls")

    def command(self, site):
        lines = [
            f"user {getpass.getuser()}",
            f"allow_anonymous {str(not site.has_users).lower()}",
            "log_type error",
            "log_type warning",
            "connection_messages false",
            "set_tcp_nodelay true",
            # Raised until it drops nothing.
            "max_inflight_messages 65535",
            "max_queued_messages 10000000",
        ]
        if site.has_users:
            lines += [f"password_file {site.file('passwords')}", f"acl_file {site.file('acl')}"]
        lines.append(f"listener {site.port} 127.0.0.1")
        if site.is_secure:
            lines += [f"certfile {site.file('certificate.pem')}", f"keyfile {site.file('key.pem')}"]
        return [self.binary, "-c", site.write("mosquitto.conf", lines)]


KINDS = {kind.name: kind for kind in (RingMq, FlashMq, Mosquitto)}


def pinned(cores, command):
    return ["taskset", "--cpu-list", ",".join(map(str, cores)), *map(str, command)]


def free_ports(count):
    with ExitStack() as sockets:
        return [sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def exit_cause(process, site):
    last_lines = site.file("log").read_text(errors="replace").strip().splitlines()[-3:]
    return f"the broker exited with status {process.returncode}: {' '.join(last_lines)}"


def wait_until_listening(process, site, ports, seconds_max):
    deadline = time.monotonic() + seconds_max
    for port in ports:
        while True:
            if process.poll() is not None:
                raise StartError(exit_cause(process, site))
            if time.monotonic() > deadline:
                raise StartError(f"the broker did not listen within {seconds_max} s")
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.01)


def write_certificate(site):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost"
    request += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    request += " -keyout key.pem -out certificate.pem"
    subprocess.run(request.split(), cwd=site.directory, check=True, capture_output=True)


def hash_password(password, salt, iterations):
    """In the form of Mosquitto's password file."""
    digest = hashlib.pbkdf2_hmac("sha512", password, salt, iterations)
    return f"$7${iterations}${base64.b64encode(salt).decode()}${base64.b64encode(digest).decode()}"


def write_users(site, count):
    """Files in Mosquitto's formats, which all three brokers read. 101 iterations is mosquitto_passwd's default."""
    hashed = hash_password(PASSWORD.encode(), b"twelve bytes", 101)
    users = [f"user{number}" for number in range(count)]
    site.write("passwords", [f"{user}:{hashed}" for user in users])
    site.write("acl", [f"user {user}\ntopic readwrite home/{user}/#\ntopic readwrite bench/#" for user in users])
