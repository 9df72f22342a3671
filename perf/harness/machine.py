"""The machine, the load generator and the saved results, as the commands use them."""

import json
import os
import platform
import re
import resource
import shutil
import subprocess
from argparse import ArgumentTypeError
from itertools import cycle, islice
from pathlib import Path

from .brokers import KINDS, pinned

ROOT = Path(__file__).resolve().parents[2]
# Setting up and draining; ringmq-bench gives up by itself well before this.
GRACE_SECONDS = 180


def executable(text):
    if not (path := shutil.which(text)):
        raise ArgumentTypeError(f"{text} is not an executable file")
    return Path(path).absolute()


def positive(kind, bound=10**6):
    def number(text):
        if not 0 < kind(text) < bound:
            raise ArgumentTypeError(f"expected a number above 0 and below {bound:,}")
        return kind(text)

    return number


def add_options(parser):
    release = ROOT / "target/release"
    parser.add_argument("--bench", type=executable, default=str(release / "ringmq-bench"), metavar="FILE")
    parser.add_argument("--ringmq", type=executable, metavar="FILE")
    parser.add_argument("--flashmq", type=executable, metavar="FILE")
    parser.add_argument("--mosquitto", type=executable, metavar="FILE")
    parser.add_argument("--print-only", "-p", action="store_true", help="print the results and write nothing")
    parser.add_argument("--results", type=Path, default=ROOT / "perf/results", metavar="DIR", help="for the raw JSON")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/performance.md", metavar="FILE")
    parser.add_argument(
        "--workspace", type=Path, default=ROOT / "target/perf", metavar="DIR", help="for the brokers' data; on a real disk"
    )


def add_settings_option(parser):
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a RingMQ setting; needs --print-only")


def check_settings(parser, options):
    if options.set and not options.print_only:
        parser.error("--set needs --print-only, because the page holds figures for default settings")


def prepare(options):
    """Returns the brokers that were given."""
    options.workspace = options.workspace.absolute()
    options.workspace.mkdir(parents=True, exist_ok=True)
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
    return [kind(binary) for name, kind in KINDS.items() if (binary := getattr(options, name))]


def divide_cores(shards):
    """The broker's cores and the load generator's. Shards and load share only where the machine has none to spare."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise SystemExit("this needs 2 CPUs")
    return list(islice(cycle(cores), shards)), cores[shards:][-1:] or cores


def describe(workspace):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    disk = subprocess.run(["df", "--output=fstype", workspace], capture_output=True, text=True).stdout.split()[-1]
    processor = model[1] if model else platform.machine()
    kernel = platform.release().split("-")[0]
    return f"{os.cpu_count()} CPUs ({processor}), {memory:.0f} GiB, Linux {kernel}, {disk}"


def failure(cause):
    return {"ok": False, "error": cause}


class Load:
    """A running ringmq-bench."""

    def __init__(self, binary, cores, shape, options):
        words = [option if value is None else f"{option}={value}" for option, value in options.items()]
        command = pinned(cores, [binary, shape, "--json", "--quiet", *words])
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def report(self, seconds):
        try:
            output, errors = self.process.communicate(timeout=seconds + GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            return failure("the load generator ran out of time")
        return json.loads(output) if output else failure(errors.strip() or "the load generator was killed")


def read_json(path):
    return json.loads(path.read_text()) if path.exists() else {}


def write_json(path, entries):
    """One line for each entry, so that a partial run makes a small change."""
    lines = [f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in sorted(entries.items())]
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".new")
    unfinished.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    unfinished.replace(path)
