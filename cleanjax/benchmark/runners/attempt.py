"""One start of one run: its process, that process's descendants, and its followers."""

import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from cleanjax.benchmark.plan.commands import entry_points, fingerprint
from cleanjax.benchmark.plan.options import SweepOptions
from cleanjax.benchmark.plan.run_files import CONFIG, SUMMARY, read_object
from cleanjax.benchmark.plan.sweep_run import LaunchStatus, SweepRun
from cleanjax.benchmark.runners.slots import Slot

FOLLOWER_ENV = {"JAX_PLATFORMS": "cpu"}  # The accelerator is the run's.


def executable(command: Sequence[str]) -> list[str]:
    """`python` means the launcher's own, whether or not its environment is activated."""
    return [sys.executable if command[0] == "python" else command[0], *command[1:]]


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def live_process(run: SweepRun) -> psutil.Process | None:
    """The run's process, if it is still there; a launcher that is killed outright leaves its runs."""
    if run.process:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(int(run.process[0]))
            if abs(process.create_time() - run.process[1]) < 2 and is_alive(process):
                return process
    return None


class RunAttempt:
    def __init__(self, run: SweepRun, slot: Slot, options: SweepOptions) -> None:
        self.run, self.slot, self.options = run, slot, options
        self.env = {**os.environ, **slot.env_vars, **run.env_vars}
        self.env["CLEANJAX_RUN_DIR"] = str(run.folder.absolute())
        self.env.setdefault("PYTHONUNBUFFERED", "1")
        self.followers: dict[str, subprocess.Popen[bytes]] = {}
        self.descendants: list[psutil.Process] = []
        self.stopped_as: LaunchStatus | None = None
        self.kill_at: float | None = None
        self.started = time.monotonic() - run.seconds

    def start(self) -> None:
        run = self.run
        command = executable(run.command)
        if self.options.allow_changed_code and "code_hash" in read_object(run.folder / CONFIG):
            command.append("--allow-changed-code")
        run.add_to_log(f"$ {shlex.join(command)}")
        run.status, run.exit_code = LaunchStatus.RUNNING, None
        run.code_hash = fingerprint(entry_points(run.command))
        self.process = self.spawn(self.launch_command(command), run.log, self.env)
        run.process = [self.process.pid, psutil.Process(self.process.pid).create_time()]
        run.save()

    def launch_command(self, command: list[str]) -> list[str]:
        return command

    def spawn(self, command: list[str], log_path: Path, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
        # In a session of its own, a run gets Ctrl-C once, from the launcher.
        with log_path.open("ab") as log, self.slot.pinned():
            return subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )

    def start_followers(self) -> None:
        folder = self.run.folder.absolute()
        for name in self.options.followers:
            command = ["nice", "-n", "19", sys.executable, "-m", "cleanjax", name, str(folder), "--follow"]
            self.followers[name] = self.spawn(command, self.run.follower_log(name), self.env | FOLLOWER_ENV)

    def has_ended(self) -> bool:
        self.run.seconds = time.monotonic() - self.started
        exit_code = self.process.poll()
        if self.kill_at is not None:
            # A wrapper script may die at once while the trainer under it is still saving.
            saving = exit_code is None or any(map(is_alive, self.descendants))
            return not saving or time.monotonic() > self.kill_at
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
            self.descendants = psutil.Process(self.process.pid).children(recursive=True)
            self.send(signum)

    def send(self, signum: int) -> None:
        signal_group(self.process, signum)

    def finish(self) -> None:
        """Ends whatever is left, and records the outcome."""
        run = self.run
        run.failed_followers = [name for name, follower in self.followers.items() if follower.poll()]
        for process in (self.process, *self.followers.values()):
            signal_group(process, signal.SIGKILL)
            process.wait()
        for descendant in self.descendants:
            with suppress(psutil.NoSuchProcess):
                descendant.kill()

        run.exit_code, run.process = self.process.returncode, None
        if run.exit_code == 0 and read_object(run.folder / SUMMARY).get("status") == LaunchStatus.TARGET_REACHED:
            run.status = LaunchStatus.TARGET_REACHED
        else:
            # Many programs exit 0 when they are told to stop, which does not make them complete.
            run.status = self.stopped_as or (LaunchStatus.FAILED if run.exit_code else LaunchStatus.COMPLETED)
        run.save()


def signal_group(leader: subprocess.Popen[bytes], signum: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS raises the second for a group of zombies.
        os.killpg(leader.pid, signum)
