"""One start of one run: its process, that process's descendants, and its followers."""

import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from cleanjax.benchmark.plan.commands import entry_points, hash_of, python_path
from cleanjax.benchmark.plan.options import SweepOptions
from cleanjax.benchmark.plan.run_files import CONFIG, SUMMARY, read_object
from cleanjax.benchmark.plan.sweep_run import LaunchStatus, SweepRun
from cleanjax.benchmark.runners.processes import identify
from cleanjax.benchmark.runners.slots import Slot
from cleanjax.process_tree import ProcessTree

FOLLOWER_ENV = {"JAX_PLATFORMS": "cpu"}  # The accelerator is the run's.


def executable(command: Sequence[str]) -> list[str]:
    """`python` means the launcher's own, whether or not its environment is activated."""
    return [sys.executable if command[0] == "python" else command[0], *command[1:]]


class RunAttempt:
    def __init__(self, run: SweepRun, slot: Slot, options: SweepOptions) -> None:
        self.run, self.slot, self.options = run, slot, options
        self.env = {**os.environ, **slot.env_vars, **run.env_vars}
        self.env["CLEANJAX_RUN_DIR"] = str(run.folder.absolute())
        self.env.setdefault("PYTHONUNBUFFERED", "1")
        self.followers: dict[str, subprocess.Popen[bytes]] = {}
        self.trees: list[ProcessTree] = []  # The run's own, then its followers'.
        self.stopped_as: LaunchStatus | None = None
        self.kill_at: float | None = None
        self.started = time.monotonic() - run.seconds

    def start(self) -> None:
        """The caller saves the run's record, once it is sure to finish this attempt."""
        run = self.run
        command = executable(run.command)
        if self.options.allow_changed_code and "code_hash" in read_object(run.folder / CONFIG):
            command.append("--allow-changed-code")
        run.add_to_log(f"$ {shlex.join(command)}")
        run.status, run.exit_code = LaunchStatus.RUNNING, None
        run.code_hash = hash_of(entry_points(run.command), python_path(run.env_vars))
        self.process = self.spawn(self.launch_command(command), run.log, self.env)
        run.process = identify(self.process.pid)

    def launch_command(self, command: list[str]) -> list[str]:
        return command

    def spawn(self, command: list[str], log_path: Path, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
        # In a session of its own, a run gets Ctrl-C once, from the launcher.
        with log_path.open("ab") as log, self.slot.pinned():
            process = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        self.trees.append(ProcessTree(process.pid))
        return process

    def start_followers(self) -> None:
        run = self.run
        for name in self.options.followers:
            follow = [sys.executable, "-m", "cleanjax", name, str(run.folder.absolute()), "--follow"]
            follower = self.spawn(["nice", "-n", "19", *follow], run.follower_log(name), self.env | FOLLOWER_ENV)
            self.followers[name] = follower
            run.follower_processes.append(identify(follower.pid))
        run.save()

    def has_ended(self) -> bool:
        self.run.seconds = time.monotonic() - self.started
        exit_code = self.process.poll()
        if self.kill_at is not None:
            # A wrapper script may die at once while the trainer under it is still saving.
            return not self.trees[0].survivors() or time.monotonic() > self.kill_at
        if exit_code:
            return True
        # A follower that started before a resumed run removed its old summary would end at once.
        folder = self.run.folder
        waiting = self.options.followers and not self.followers and (folder / CONFIG).exists()
        if waiting and (exit_code == 0 or not (folder / SUMMARY).exists()):
            self.start_followers()
        return exit_code == 0 and all(follower.poll() is not None for follower in self.followers.values())

    def stop(self, status: LaunchStatus, signum: int = signal.SIGTERM) -> None:
        """Asks the run to save and exit, within the grace period."""
        if self.kill_at is not None:
            return
        self.kill_at = time.monotonic() + self.options.grace_seconds
        if self.process.poll() is None:
            self.stopped_as = status
            self.send(signum)

    def send(self, signum: int) -> None:
        self.trees[0].send(signum)

    def kill(self) -> None:
        """Ends whatever is left."""
        self.run.failed_followers = [name for name, follower in self.followers.items() if follower.poll()]
        for tree in self.trees:
            tree.kill()
        for process in (self.process, *self.followers.values()):
            process.wait()

    def record_outcome(self) -> None:
        run = self.run
        run.exit_code = self.process.returncode
        if run.exit_code == 0 and read_object(run.folder / SUMMARY).get("status") == LaunchStatus.TARGET_REACHED:
            run.settle(LaunchStatus.TARGET_REACHED)
        else:
            # Many programs exit 0 when they are told to stop, which does not make them complete.
            run.settle(self.stopped_as or (LaunchStatus.FAILED if run.exit_code else LaunchStatus.COMPLETED))
