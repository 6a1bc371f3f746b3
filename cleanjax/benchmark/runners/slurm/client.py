"""SLURM's commands: asking about jobs, and signalling them."""

import os
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cleanjax.errors import RunError, UsageError

ANSWER_SECONDS = 300
# These hold a user's favourite filters, which would hide the sweep's jobs.
FILTER_VARIABLES = ("SQUEUE_", "SCANCEL_")


class SlurmError(RunError):
    """A command that failed or never answered. A busy controller does both."""


class SlurmJob(NamedTuple):
    id: str
    cluster: str | None = None
    """None is this machine's own."""

    def __str__(self) -> str:
        return f"{self.id} on {self.cluster}" if self.cluster else self.id


def call(*command: str, tries: int = 1) -> str:
    env = {name: value for name, value in os.environ.items() if not name.startswith(FILTER_VARIABLES)}
    for _ in range(tries):
        try:
            done = subprocess.run(
                command, env=env, capture_output=True, text=True, errors="replace", timeout=ANSWER_SECONDS
            )
        except FileNotFoundError:
            raise UsageError(f"{command[0]} is not installed; run this on a node of a SLURM cluster") from None
        except subprocess.TimeoutExpired:
            cause = f"no answer in {ANSWER_SECONDS} s"
        else:
            if not done.returncode:
                return done.stdout
            cause = "; ".join(done.stderr.splitlines())
    raise SlurmError(f"{command[0]} failed: {cause}")


def cluster_flags(cluster: str | None) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def by_cluster(jobs: Iterable[SlurmJob]) -> Iterator[tuple[str | None, list[str]]]:
    ids = defaultdict(list)
    for job in jobs:
        ids[job.cluster].append(job.id)
    yield from ids.items()


def queue_states(jobs: Iterable[SlurmJob], tries: int = 3) -> dict[SlurmJob, str]:
    """The state, such as `RUNNING`, of each of these jobs that is still in its cluster's queue."""
    states: dict[SlurmJob, str] = {}
    for cluster, ids in by_cluster(jobs):
        # Without --all, the jobs in a hidden partition would seem to have ended.
        flags = ["--me", "--all", "--array", "--noheader", "--format=%i %T", *cluster_flags(cluster)]
        listed = dict(line.partition(" ")[::2] for line in call("squeue", *flags, tries=tries).splitlines())
        states |= {SlurmJob(each, cluster): listed[each] for each in ids if each in listed}
    return states


def scancel(jobs: Iterable[SlurmJob], *flags: str) -> None:
    for cluster, ids in by_cluster(jobs):
        try:
            call("scancel", "--quiet", *flags, *cluster_flags(cluster), *ids)
        except SlurmError:
            # It also fails if a job has just ended, which is no fault. The queue tells the two apart.
            if len(queue_states(SlurmJob(each, cluster) for each in ids)) == len(ids):
                raise
