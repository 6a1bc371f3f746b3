"""One way to time every trainer.

A rate is taken from a trainer's second report of progress, so that start-up and compilation are left out, to its
first report after the given seconds.
"""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import IO

import psutil

Contenders = dict[str, dict[str, Callable[[], float]]]
"""For each workload, what measures the steps per second of "cleanjax" and of whatever it is compared with."""

# Sample Factory reports only every five seconds, so this makes it announce each batch as it is learned.
SAMPLE_FACTORY_HOOK = """
from sample_factory.algo.learning.learner import Learner
train = Learner.train
def announced(self, batch):
    stats = train(self, batch)
    print(f"global_step={self.env_steps // self.cfg.env_frameskip}", flush=True)
    return stats
Learner.train = announced
"""


@contextmanager
def started(command: list[str], folder: str, **options: object) -> Iterator[subprocess.Popen]:
    process = psutil.Popen(command, cwd=folder, text=True, **options)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [process, *process.children(recursive=True)]:
                each.kill()
        process.wait()


def rate(steps: Iterator[int], seconds: float) -> float:
    """Steps per second, from counts that arrive as they are reached."""
    first = None
    for reports, step in enumerate(steps, 1):
        now = time.monotonic()
        if reports == 2:
            first = step, now
        elif first and now - first[1] >= seconds:
            return (step - first[0]) / (now - first[1])
    raise SystemExit("a trainer ended before it could be timed")


def cleanjax(flags: str, folder: str | Path) -> list[str]:
    return [sys.executable, "-m", "cleanjax", *shlex.split(flags), "--run-dir", str(folder)]


def time_cleanjax(flags: str, seconds: float, processes: int = 1, environ: dict[str, str] | None = None) -> float:
    def logged(path: Path, process: subprocess.Popen) -> Iterator[int]:
        while not (path.exists() and path.stat().st_size):
            if process.poll() is not None:
                return
            time.sleep(0.05)
        with path.open("rb") as log:
            line = b""
            while process.poll() is None:
                line += log.readline()
                if line.endswith(b"\n"):
                    yield json.loads(line)["global_step"]
                    line = b""
                else:
                    time.sleep(0.01)

    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        algorithm, _, own = flags.partition(" ")
        command = cleanjax(f"{algorithm} --total-timesteps 1e10 --log-frequency 1 {own}", folder)
        commands = [command]
        if processes > 1:
            cluster = f"--distributed --coordinator-address 127.0.0.1:{free_port()} --num-processes {processes}"
            commands = [[*command, *cluster.split(), "--process-id", str(index)] for index in range(processes)]
        options = {"stdout": subprocess.DEVNULL, "env": os.environ | (environ or {})}
        first, *_ = [stack.enter_context(started(each, folder, **options)) for each in commands]
        return rate(logged(Path(folder, "metrics.jsonl"), first), seconds)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def time_peer(command: list[str], seconds: float, hook: str = "") -> float:
    def printed(output: IO[str]) -> Iterator[int]:
        return (int(match[1]) for line in output if (match := re.search(r"global_step=(\d+)", line)))

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(hook)
        environ = os.environ | {"PYTHONPATH": folder, "PYTHONUNBUFFERED": "1"}
        with started(command, folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environ) as process:
            assert process.stdout is not None
            return rate(printed(process.stdout), seconds)


def compare(table: Contenders, repeats: int) -> None:
    """Runs everything once in each round, and prints the medians."""
    rates = defaultdict(list)
    for _ in range(repeats):
        for workload, timers in table.items():
            for name, timer in timers.items():
                rates[workload, name].append(timer())
                print(f"{workload}, {name}: {rates[workload, name][-1]:,.0f}", file=sys.stderr, flush=True)
    if rates:
        print("| Work | Run by | Steps/s | Each run | cleanjax / this |\n|---|---|---|---|---|")
    for (workload, name), each in rates.items():
        ratio = median(rates[workload, "cleanjax"]) / median(each)
        print(f"| {workload} | {name} | {median(each):,.0f} | {' '.join(f'{x:.0f}' for x in each)} | {ratio:.2f} |")
