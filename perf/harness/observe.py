"""What a running broker shows of itself, in /proc and through RingMQ's API."""

import base64
import http.client
import json
from contextlib import closing
from pathlib import Path
from typing import Any

from . import mqtt
from .brokers import Site


def memory_bytes(pid: int, field: str) -> int:
    _, found, rest = Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")
    mqtt.require(found, "the broker has exited")
    return int(rest.split()[0]) * 1024


def resident_bytes(pid: int) -> int:
    return memory_bytes(pid, "VmRSS")


def peak_bytes(pid: int) -> int:
    return memory_bytes(pid, "VmHWM")


def authorization(site: Site) -> str:
    return "Basic " + base64.b64encode(site.api_key.encode()).decode()


def call(site: Site, method: str, path: str, body: bytes | None = None) -> Any:
    """Returns the JSON of a successful answer, if it has any."""
    with closing(http.client.HTTPConnection("127.0.0.1", site.http_port, mqtt.PATIENCE_SECONDS)) as connection:
        connection.request(method, f"/api/v5/{path}", body, {"Authorization": authorization(site)})
        response = connection.getresponse()
        answer = response.read()
        mqtt.require(response.status < 300, f"{path} answered {response.status}: {answer[:200]!r}")
        return json.loads(answer) if answer else None
