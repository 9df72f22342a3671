"""Work that grows with a fleet or a table, and must not hold up other clients."""

import json
import resource
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress

from harness import brokers, crowd, mqtt, mqtt5, observe
from harness.findings import Finding

from .stage import Stage

WILLS = 10_000
RETAINED_TOPICS, ALARM_SUBSCRIBERS = 100_000, 3000
BROADCAST_SESSIONS = 200_000
RELOAD_SESSIONS = 20_000
CONNECTIONS_MAX, SPARE_FILES = 100_000, 1000
EXPRESSIONS, EXPRESSION_PUBLISHERS = 5000, 200
BULK_MESSAGES, BULK_SUBSCRIBERS = 10_000, 200
# A disturbance that goes on for longer has shown what it does.
DISTURBANCE_SECONDS_MAX = 5


def connections_max() -> int:
    return min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] - SPARE_FILES, CONNECTIONS_MAX)


def connect_crowd(stage: Stage, count: int) -> list[mqtt5.Client]:
    greetings = (mqtt5.connect(f"device-{number}", credentials=stage.credentials) for number in range(count))
    return crowd.connect(stage.port, greetings, stage.sockets)


def subscribe_all(clients: list[mqtt5.Client], topic_filter: str, qos: int = 0) -> None:
    for client in clients:
        client.send(mqtt5.subscribe([topic_filter], qos))


def subscribed_crowd(stage: Stage, count: int, topic_filter: str, qos: int = 0) -> list[mqtt5.Client]:
    clients = connect_crowd(stage, count)
    subscribe_all(clients, topic_filter, qos)
    mqtt.require(all(client.is_subscribed() for client in clients), "a subscription was refused")
    return clients


def await_each(stage: Stage, what: str, clients: Iterable[mqtt5.Client], kind: int) -> None:
    """Reads a packet of this type for each, and reports how many came and how long that took."""
    began, count = time.monotonic(), 0
    with suppress(TimeoutError):
        for client in clients:
            if (seconds_left := began + DISTURBANCE_SECONDS_MAX - time.monotonic()) <= 0:
                break
            client.socket.settimeout(seconds_left)
            client.read_until(kind)
            count += 1
    stage.report(Finding(what, "count", count), Finding("time for those", "seconds", time.monotonic() - began))


def timed(stage: Stage, what: str, action: Callable[[], object]) -> None:
    with stage.beside_bystander():
        began = time.monotonic()
        action()
        stage.report(Finding(what, "seconds", time.monotonic() - began))


def mass_disconnect(stage: Stage) -> None:
    """Clients with retained wills drop while the broker is busy and their events have a subscriber."""
    stage.client(mqtt5.connect("events"), "$SYS/brokers/+/clients/+/disconnected", qos=0)
    watcher = stage.client(mqtt5.connect("watcher"), "will/#", qos=0)
    with ExitStack() as fleet:
        greetings = (mqtt5.connect(f"device-{number}", retained_will=f"will/{number}") for number in range(WILLS))
        crowd.connect(stage.port, greetings, fleet)
        with stage.in_background("pipelined", {}), stage.beside_bystander():
            fleet.close()
            await_each(stage, f"wills published, of {WILLS:,}", [watcher] * WILLS, mqtt5.PUBLISH)


def retained_search(stage: Stage) -> None:
    """Many clients subscribe at once to a filter that matches one of many retained topics."""
    topics = [f"dev/{number}/state" for number in range(RETAINED_TOPICS - 1)] + ["dev/7/alarm"]
    messages = (mqtt5.publish(topic, b"on", number, is_retained=True) for number, topic in enumerate(topics))
    stage.client(mqtt5.connect("publisher")).publish_all(messages)
    clients = connect_crowd(stage, ALARM_SUBSCRIBERS)
    with stage.beside_bystander():
        subscribe_all(clients, "dev/+/alarm")
        await_each(stage, f"subscribers served, of {len(clients):,}", clients, mqtt5.PUBLISH)


def reload(stage: Stage) -> None:
    """It changes the ACL of all connected clients, and deletes the user of many stored sessions."""
    greetings = (
        mqtt5.connect(f"stored-{number}", is_persistent=True, credentials=("user1", brokers.PASSWORD))
        + mqtt5.subscribe([f"bench/{number}"])
        for number in range(RELOAD_SESSIONS)
    )
    mqtt.require(not crowd.leave_sessions(stage.port, greetings), "a session was refused")
    clients = subscribed_crowd(stage, connections_max(), "bench/all")
    brokers.write_users(stage.site, 1)
    patterns = (f"pattern readwrite dev/%c/{number}/#" for number in range(20))
    stage.site.write("acl", [stage.site.file("acl").read_text(), *patterns])
    what = f"a reload with {len(clients):,} clients and {RELOAD_SESSIONS:,} stored sessions"
    timed(stage, what, lambda: observe.call(stage.site, "POST", "reload"))


def broadcast(stage: Stage, qos: int) -> None:
    """Ten messages go to as many subscribers as the limit on open files allows."""
    count = connections_max()
    clients, publisher = subscribed_crowd(stage, count, "all", qos), stage.client(mqtt5.connect("publisher"))
    with stage.beside_bystander():
        publisher.send(b"".join(mqtt5.publish("all", bytes(256), number if qos else None) for number in range(10)))
        await_each(stage, f"deliveries, of {count * 10:,}", clients * 10, mqtt5.PUBLISH)


def stored_broadcast(stage: Stage) -> None:
    """Five messages are stored for each of many sessions whose clients are away."""
    greetings = (
        mqtt5.connect(f"stored-{number}", is_persistent=True) + mqtt5.subscribe(["all"])
        for number in range(BROADCAST_SESSIONS)
    )
    mqtt.require(not crowd.leave_sessions(stage.port, greetings), "a session was refused")
    publisher = stage.client(mqtt5.connect("publisher"))
    messages = [mqtt5.publish("all", bytes(256), number) for number in range(5)]
    timed(stage, f"5 messages to {BROADCAST_SESSIONS:,} stored sessions", lambda: publisher.publish_all(messages))


def passing_expressions(stage: Stage) -> None:
    """Publishers on every shard send messages for which all of one subscriber's expressions hold."""
    stage.client(mqtt5.connect("subscriber"), *(f"t?level>-{number}" for number in range(EXPRESSIONS)), qos=0)
    publishers, level = connect_crowd(stage, EXPRESSION_PUBLISHERS), mqtt5.user_property("level", "1")
    messages = [mqtt5.publish("t", b"x", number, properties=level) for number in range(20)]
    with stage.beside_bystander():
        for publisher in publishers:
            publisher.send(b"".join(messages))
        senders = publishers * len(messages)
        await_each(stage, f"messages acknowledged, of {len(senders):,}", senders, mqtt5.PUBACK)


def bulk_publish(stage: Stage) -> None:
    subscribed_crowd(stage, BULK_SUBSCRIBERS, "news")
    body = json.dumps([{"topic": "news", "payload": "x"}] * BULK_MESSAGES).encode()
    what = f"{BULK_MESSAGES:,} messages to {BULK_SUBSCRIBERS} subscribers"
    timed(stage, what, lambda: observe.call(stage.site, "POST", "publish/bulk", body))
