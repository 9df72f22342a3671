"""Reads scenarios.toml, whose head explains the keys."""

import tomllib
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class Scenario:
    group: str
    name: str
    bench: str
    rival_bench: str | None = None
    extra: str = ""
    result: int = 0
    measure: str = "cpu"
    target: dict | None = None
    brokers: list | None = None
    shards: int = 1
    settings: list | tuple = ()
    users: int = 0
    seconds: float = 0
    note: str | None = None
    curve: str | None = None
    rate: int | None = None

    @property
    def id(self):
        return f"{self.group}/{self.name}"

    @property
    def has_target(self):
        return bool(self.target)

    @property
    def yardstick(self):
        """The id of the scenario that its target is measured against, if there is such a one."""
        return self.target and f"{self.group}/{self.target['against']}"

    @property
    def transport(self):
        return self.options("ringmq").get("--transport", "tcp")

    def command(self, broker):
        return (self.bench if broker == "ringmq" else self.rival_bench or self.bench).split()

    def options(self, broker):
        """Each option with its value, or None for a flag. A later one replaces an earlier one."""
        options = {}
        for word in self.command(broker)[1:] + self.extra.split():
            if word.startswith("--"):
                option = word
                options[option] = None
            else:
                options[option] = word
        return options


def on_shards(scenario, count):
    """A target holds only on the shard count that it names."""
    target = scenario.target if scenario.target and scenario.target["shards"] == count else None
    return replace(scenario, name=f"{scenario.name}-{count}", shards=count, target=target)


def load(path):
    scenarios = []
    for group, shared in tomllib.loads(path.read_text()).items():
        for name, own in shared.pop("scenarios").items():
            keys = shared | own
            tenfold, rates = keys.pop("tenfold", None), keys.pop("rates", [])
            if "at_most" in keys.get("target", {}):
                keys["target"] = keys["target"] | {"ratio": 1 / keys["target"]["at_most"]}
            usual = Scenario(group, name, **keys)
            if isinstance(usual.shards, list):
                scenarios += [on_shards(usual, count) for count in usual.shards]
                continue
            scenarios += [
                replace(usual, name=f"{name}-{rate}", extra=f"--rate {rate}", curve=name, rate=rate) for rate in rates
            ] or [usual]
            if tenfold:
                scenarios.append(replace(usual, name=f"{name}-x10", extra=tenfold))
    return scenarios


def select(scenarios, patterns, needs_target):
    """A pattern is a group, `group/name` or a name, which means the first group that has it; `*` is a wildcard."""
    wanted = set()
    for pattern in patterns:
        named = [scenario for scenario in scenarios if fnmatchcase(scenario.name, pattern)]
        found = [each for each in scenarios if pattern == each.group or fnmatchcase(each.id, pattern)]
        found = found or [scenario for scenario in named if scenario.group == named[0].group]
        if not found:
            raise SystemExit(f"no group or scenario matches {pattern!r}; --list shows them")
        wanted |= {scenario.id for scenario in found}
    chosen = [each for each in scenarios if each.id in wanted and (each.has_target or not needs_target)]
    # A ratio to another scenario means something only if the two ran together.
    wanted = {scenario.id for scenario in chosen} | {scenario.yardstick for scenario in chosen}
    return [scenario for scenario in scenarios if scenario.id in wanted]
