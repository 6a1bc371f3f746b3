"""Ways to run the real scripts: in this process, which is quick, or in their own."""

import importlib
import json
import shlex
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from tensorboardX.proto.event_pb2 import Event

from cleanjax.cli.flags import parse_flags
from cleanjax.run.configure import configure
from cleanjax.run.request import Request, Script
from cleanjax.run.signals import Signals
from cleanjax.storage import checkpoints

TESTS = Path(__file__).parent
ROOT = TESTS.parent
MODULES = {"ppo": "ppo_impala_atari", "impala": "impala_atari", "appo": "appo_atari"}
ALGORITHMS = list(MODULES)
# 64 steps an update.
TINY = "--env-id CartPole-v1 --num-envs 8 --num-steps 8 --num-minibatches 2 --log-frequency 1"
ENDLESS = "--total-timesteps 1e9"
STARTED = []


def script(algorithm):
    return importlib.import_module(f"cleanjax.{MODULES[algorithm]}")


class Folder:
    def __init__(self, path):
        self.path = Path(path).absolute()

    @property
    def summary(self):
        return json.loads((self.path / "summary.json").read_text())

    @property
    def config(self):
        return json.loads((self.path / "config.json").read_text())

    @property
    def points(self):
        path = self.path / "metrics.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    @property
    def checkpoints(self):
        return checkpoints.listed(self.path)

    @property
    def arrays(self):
        return checkpoints.load(self.checkpoints[-1]).arrays

    def column(self, name):
        return [point[name] for point in self.points]


def train(algorithm, flags, folder="run"):
    script(algorithm).main([*shlex.split(flags), "--run-dir", str(folder)])
    return Folder(folder)


def planned(algorithm, flags, args_class=None):
    """What a command would run with, without running it."""
    module, words = script(algorithm), shlex.split(flags)
    described = Script(args_class or module.Args, algorithm, Path(module.__file__), None, None)
    return configure(described, Request(parse_flags(described.args_class, words), Signals(()), words))


def exit_status(function, *args):
    with pytest.raises(SystemExit) as exit_info:
        function(*args)
    return exit_info.value.code


def largest_difference(first, second):
    ours, theirs = first.arrays, second.arrays
    return max(np.abs(ours[name] - theirs[name]).max() for name in ours if name.startswith("policy.params"))


class Process(subprocess.Popen):
    def __init__(self, *words, **options):
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        super().__init__([sys.executable, *map(str, words)], stdout=self._output, stderr=subprocess.STDOUT, **options)
        STARTED.append(self)

    @property
    def output(self):
        self._output.seek(0)
        return self._output.read().decode()

    def expect(self, status, timeout=240):
        assert self.wait(timeout) == status, self.output
        return self.output

    def until(self, condition):
        eventually(lambda: condition() or self.poll() is not None)
        assert condition(), self.output


def launch(algorithm, flags, prelude=None, **options):
    """`prelude` is Python that runs first, to plant a fault."""
    words = [script(algorithm).__file__]
    if prelude:
        words = ["-c", f"{prelude}\nfrom cleanjax.{MODULES[algorithm]} import main\nmain()"]
    return Process(*words, *shlex.split(flags), **options)


def pair(algorithm, flags, preludes=(None, None), second=""):
    cluster = f"--distributed --coordinator-address 127.0.0.1:{free_port()} --num-processes 2"
    return [
        launch(algorithm, f"{flags} {cluster} --process-id {index} --run-dir host{index} {second * index}", prelude)
        for index, prelude in enumerate(preludes)
    ]


def at_update(update, action):
    """A prelude that runs `action` as that update is recorded."""
    return f"""
import os, signal, time
from cleanjax.run.run import Run
record = Run.record
def planted(self, *args):
    if self.progress.update + 1 == {update}:
        {action}
    record(self, *args)
Run.record = planted
"""


def eventually(condition, timeout=240):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def tensorboard_steps(folder, tag):
    steps = []
    for path in folder.glob("events.out.*"):
        content = path.read_bytes()
        while content:
            (size,) = struct.unpack("Q", content[:8])
            event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
            steps += [event.step for value in event.summary.value if value.tag == tag]
    return sorted(steps)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
