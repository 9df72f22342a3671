"""Scenarios in which some clients misbehave or ask for much, while others are watched."""

import subprocess
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from harness import brokers, machine, mqtt

from . import loops, memory, operations, packets, queues, slow_parts
from .stage import Stage

SHARDS = 4
RINGMQ, BOTH = ("ringmq",), ("ringmq", "flashmq")
EXPRESSIONS = ("mqtt.subscription_message_filter=enable",)
SMALL_STORE = (f"store.max_size={queues.STORE_MEBIBYTES}MB",)


@dataclass(frozen=True)
class Disturbance:
    """compare.py selects and repeats it as it does a scenario of scenarios.toml."""

    name: str
    play: Callable[[Stage], None]
    brokers: tuple[str, ...] = BOTH
    settings: tuple[str, ...] = ()
    users: int = 0
    sync_delay_seconds: float = 0
    # The shortest measurement that means something.
    seconds: float = 0
    group: str = "disturbances"
    transport = "tcp"
    has_target = True
    yardstick = None

    @property
    def id(self) -> str:
        return f"{self.group}/{self.name}"


def costly_packets() -> Iterator[Disturbance]:
    for name, case in packets.CASES.items():
        for suffix, is_persistent in (("", False), ("-persistent", True)):
            play = partial(packets.costly_packet, case=case, is_persistent=is_persistent)
            yield Disturbance(name + suffix, play, RINGMQ, EXPRESSIONS * case.has_expressions, group="costly-packets")


def forgotten(name: str, topic_filter: str, logged_name: str, other_topic: str) -> Disturbance:
    play = partial(queues.forgotten_subscriber, topic_filter=topic_filter, name=logged_name, other_topic=other_topic)
    return Disturbance(name, play, RINGMQ, SMALL_STORE)


ALL = [
    Disturbance("slow-disk", slow_parts.slow_disk, RINGMQ, sync_delay_seconds=slow_parts.SLOW_SYNC_SECONDS),
    Disturbance("slow-reader", partial(slow_parts.slow_reader, read=slow_parts.read_steadily), seconds=2),
    Disturbance("stop-and-go-reader", partial(slow_parts.slow_reader, read=slow_parts.stop_and_go), seconds=2),
    Disturbance("mass-disconnect", loops.mass_disconnect),
    Disturbance("retained-search", loops.retained_search),
    Disturbance("reload", loops.reload, RINGMQ, users=2),
    Disturbance("broadcast", partial(loops.broadcast, qos=0)),
    Disturbance("broadcast-qos1", partial(loops.broadcast, qos=1)),
    Disturbance("stored-broadcast", loops.stored_broadcast, RINGMQ),
    Disturbance("passing-expressions", loops.passing_expressions, RINGMQ, EXPRESSIONS),
    Disturbance("bulk-publish", loops.bulk_publish, RINGMQ),
    Disturbance("group-backlog", queues.group_backlog, sync_delay_seconds=queues.BACKLOG_SYNC_SECONDS),
    Disturbance("hung-worker", queues.hung_worker),
    Disturbance("restarted-worker", queues.restarted_worker),
    forgotten("forgotten-session", "tele/#", "forgotten", "other"),
    # Only a topic that starts with `$` escapes `#`.
    forgotten("forgotten-group", "$share/debug/#", "$share/debug", "$other"),
    Disturbance("new-client-ids", memory.new_client_ids, RINGMQ, (f"limits.max_state_memory={memory.STATE_MEBIBYTES}MB",)),
    Disturbance("deleted-retained", memory.deleted_retained),
    Disturbance("backup", operations.backup, RINGMQ),
    Disturbance("drain", operations.drain, RINGMQ),
    *costly_packets(),
]


def slow_sync_environment(workspace: Path, delay_seconds: float) -> dict[str, str]:
    if not delay_seconds:
        return {}
    microseconds = round(delay_seconds * 1e6)
    library, source = workspace / f"slow-sync-{microseconds}.so", Path(__file__).with_name("slow_sync.c")
    subprocess.run(["cc", "-shared", "-fPIC", f"-DDELAY_MICROSECONDS={microseconds}", "-o", library, source], check=True)
    return {"LD_PRELOAD": str(library)}


def run_once(options: Namespace, disturbance: Disturbance, broker: brokers.Broker, seconds: float) -> dict[str, Any]:
    broker_cores, bench_cores = machine.divide_cores(SHARDS)
    settings = [*disturbance.settings, *options.set]
    try:
        environment = slow_sync_environment(options.workspace, disturbance.sync_delay_seconds)
        running = broker.running(options.workspace, broker_cores, "tcp", disturbance.users, settings, environment)
        # The broker stops first, so that it has no crowd to see off.
        with ExitStack() as sockets, running as (site, process):
            stage = Stage(broker, site, process.pid, options.bench, bench_cores, seconds, sockets)
            disturbance.play(stage)
            return {"ok": True, "findings": [asdict(finding) for finding in stage.findings]}
    except (mqtt.Mismatch, brokers.StartError, OSError, subprocess.SubprocessError) as error:
        return dict(machine.failure(str(error)))
