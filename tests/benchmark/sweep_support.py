import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from cleanjax.benchmark.launcher import main
from cleanjax.benchmark.plan.commands import flags_of
from cleanjax.benchmark.plan.sweep_run import recorded_runs

COMMAND = "python -S train.py"
AWKWARD = ["two words", "it's", '"quoted"', "$HOME", "$(touch pwned)", "`id`", "../../up", "é;*", ":", ""]
PBT_STEPS = {"total_steps": 450, "start_steps": 200, "period_steps": 100}
PBT_DESCRIPTION = f"""
from cleanjax.benchmark import Experiment, Pbt, RunDescription
members = [{{"score": score}} for score in (2.0, 1.0, 10.0)]
pbt = Pbt({{"score": (0, 100)}}, mutation_rate=1, **{PBT_STEPS})
RUN_DESCRIPTION = RunDescription("s", [Experiment("e", {COMMAND!r}, members)], pbt=pbt)
"""


class Workspace:
    """A working directory with the stand-in trainer in it, and one sweep named `s`."""

    def __init__(self, path):
        self.path = path
        self.sweep = path / "sweeps" / "s"
        self.launchers = []
        shutil.copy(Path(__file__).with_name("standin_trainer.py"), path / "train.py")

    def arguments(self, flags, run_flags):
        command = [] if {"--run", "--command"} & set(flags) else ["--command", f"{COMMAND} {run_flags}"]
        return ["--name", "s", "--no-report", *command, *map(str, flags)]

    def launch(self, *flags, run_flags=""):
        return exit_status(main, self.arguments(flags, run_flags))

    def start(self, *flags, run_flags="", **popen):
        command = [sys.executable, "-m", "cleanjax.benchmark", *self.arguments(flags, run_flags)]
        with (self.path / "output.txt").open("w") as output:
            self.launchers.append(subprocess.Popen(command, **{"stdout": output, "stderr": output} | popen))
        return self.launchers[-1]

    @property
    def output(self):
        return (self.path / "output.txt").read_text()

    def runs(self):
        return sorted(recorded_runs(self.sweep), key=lambda run: int(flags_of(run.command).get("seed", 0)))

    def statuses(self):
        return [run.status for run in self.runs()]

    def starts(self):
        """For each run, in order of seed, what the stand-in saw each time it started."""
        files = [run.folder / "starts.jsonl" for run in self.runs()]
        return [read_lines(file) if file.exists() else [] for file in files]

    def start_counts(self):
        return list(map(len, self.starts()))

    def survivors(self):
        pids = [pid for starts in self.starts() for start in starts for pid in start["pids"]]
        return [pid for pid in pids if is_running(pid)]

    def close(self):
        (self.path / "go").touch()
        for launcher in self.launchers:
            launcher.send_signal(signal.SIGTERM)
            launcher.wait()


def exit_status(main, argv):
    try:
        main(list(map(str, argv)))
    except SystemExit as stop:
        return stop.code
    return 0


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines(keepends=True) if line.endswith("\n")]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition, patience=120):
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
