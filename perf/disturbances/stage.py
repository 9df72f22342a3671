"""A broker that has just started, and the means to disturb it and to watch others meanwhile."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import brokers, machine, mqtt, mqtt5, summary
from harness.findings import Finding

from .bystander import Bystander

WAIT_SECONDS_MAX = 0.05
QUIET_SECONDS = 0.3
# Work that a disturbance leaves behind still counts against it for this long.
AFTERMATH_SECONDS = 0.1
BACKGROUND_SECONDS_MAX = 60


@dataclass
class Stage:
    broker: brokers.Broker
    site: brokers.Site
    pid: int
    bench: Path
    bench_cores: list[int]
    # Of each measurement by ringmq-bench.
    seconds: float
    # Closes when the scenario ends.
    sockets: ExitStack
    findings: list[Finding] = field(default_factory=list)

    @property
    def port(self) -> int:
        return self.site.port

    @property
    def credentials(self) -> tuple[str, ...]:
        return (brokers.USER, brokers.PASSWORD) if self.site.has_users else ()

    def report(self, *findings: Finding) -> None:
        self.findings += findings

    def client(self, greeting: bytes, *filters: str, qos: int = 1) -> mqtt5.Client:
        return self.sockets.enter_context(mqtt5.connected(self.port, greeting, *filters, qos=qos))

    def _load(self, shape: str, options: dict[str, Any], seconds: float) -> AbstractContextManager[machine.Load]:
        times = {"--duration": f"{seconds * 1000:.0f}ms", "--warm-up": "300ms"}
        load: AbstractContextManager[machine.Load] = machine.Load(
            self.bench, self.bench_cores, shape, times | options | self.broker.bench_options(self.site)
        )
        return load

    def measure(self, shape: str, options: dict[str, Any]) -> dict[str, Any]:
        """The first result of a run of ringmq-bench."""
        with self._load(shape, options, self.seconds) as load:
            report = load.report(self.seconds)
        mqtt.require(report["ok"], f"{shape}: {summary.cause(report)}")
        return dict(report["results"][0])

    def compare_pairs(self, name: str, quiet: dict[str, Any], disturbed: dict[str, Any], slowdown_max: float) -> None:
        without, p99 = (result["latency_microseconds"]["p99"] / 1e6 for result in (quiet, disturbed))
        self.report(
            Finding(f"{name}: rate", "rate", disturbed["per_second"], quiet["per_second"], slowdown_max=slowdown_max),
            Finding(f"{name}: p99", "seconds", p99, without),
        )

    @contextmanager
    def in_background(self, shape: str, options: dict[str, Any]) -> Iterator[None]:
        with self._load(shape, options, BACKGROUND_SECONDS_MAX) as load:
            time.sleep(QUIET_SECONDS)
            yield
            if load.process.poll() is not None:
                raise mqtt.Mismatch(f"{shape} ended early: {summary.cause(load.report(0))}")

    @contextmanager
    def beside_bystander(self, may_be_refused: bool = False) -> Iterator[None]:
        """Reports how a bystander fares just before the block, and during it."""
        with closing(Bystander(self.port, self.credentials)) as bystander:
            with bystander.timing() as quiet:
                time.sleep(QUIET_SECONDS)
            with bystander.timing() as disturbed:
                yield
                time.sleep(AFTERMATH_SECONDS)
        if disturbed.refusals or may_be_refused:
            mqtt.require(may_be_refused, f"the bystander was refused {disturbed.refusals:,} times")
            self.report(Finding("bystander: refusals", "count", disturbed.refusals, quiet.refusals))
        self.report(
            Finding("bystander: longest wait", "seconds", disturbed.longest, quiet.longest, at_most=WAIT_SECONDS_MAX),
            Finding("bystander: rounds", "rate", disturbed.rounds_per_second, quiet.rounds_per_second),
        )
