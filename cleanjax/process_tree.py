"""Ending a process that we started, with all that it has started."""

import os
import signal
from contextlib import suppress

import psutil


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class ProcessTree:
    """A process that leads its own group, and its descendants, in that group or not."""

    def __init__(self, leader: int) -> None:
        self.leader = leader
        self.members: set[psutil.Process] = set()
        with suppress(psutil.NoSuchProcess):
            self.members.add(psutil.Process(leader))

    def survivors(self) -> set[psutil.Process]:
        """Remembers the descendants, since nothing leads to them once their parent has gone."""
        found: set[psutil.Process] = set()
        for process in sorted(filter(is_alive, self.members), key=psutil.Process.create_time):
            if process not in found:
                with suppress(psutil.NoSuchProcess):
                    found |= {process, *process.children(recursive=True)}
        self.members = found
        return found

    def send(self, signum: int) -> None:
        self.survivors()
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the second for a group of zombies.
            os.killpg(self.leader, signum)

    def kill(self) -> None:
        """The group goes last, since the caller may be in it."""
        for process in self.survivors():
            with suppress(psutil.Error):
                if process.pid != os.getpid():
                    process.kill()
        self.send(signal.SIGKILL)
