"""One run of a sweep: its command, its folder, and the launcher's record of it."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from cleanjax.atomic_files import write_json
from cleanjax.benchmark.plan.commands import flags_of
from cleanjax.benchmark.plan.run_files import RECORD
from cleanjax.errors import UsageError

LOG = "launcher.log"
FORMAT_VERSION = 1
LONGEST_NAME_BYTES = 120


class LaunchStatus(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    COMPLETED = "completed"
    TARGET_REACHED = "target_reached"
    STOPPED = "stopped"  # A sibling reached the target.
    INTERRUPTED = "interrupted"
    FAILED = "failed"


FINISHED = (LaunchStatus.COMPLETED, LaunchStatus.TARGET_REACHED)
UNDER_WAY = (LaunchStatus.PENDING, LaunchStatus.RUNNING)


@dataclass(eq=False)
class SweepRun:
    folder: Path
    experiment: str
    command: list[str]
    env_vars: dict[str, str] = field(default_factory=dict)
    continues: str | None = None  # In PBT, the neighbouring folder of this member's last generation.
    status: LaunchStatus = LaunchStatus.PENDING
    exit_code: int | None = None
    code_hash: str | None = None  # None until the first start.
    seconds: float = 0.0
    failed_followers: list[str] = field(default_factory=list)
    process: list[float] | None = None  # Its id and start time, while it runs on the launcher's machine.
    follower_processes: list[list[float]] = field(default_factory=list)
    grace_seconds: float | None = None  # The launcher's, for a later --cancel.

    @property
    def name(self) -> str:
        return f"{self.folder.parent.name}/{self.folder.name}"

    @property
    def log(self) -> Path:
        return self.folder / LOG

    @property
    def family(self) -> tuple[str, str | None]:
        """Siblings are one experiment's runs on one environment."""
        return self.experiment, flags_of(self.command).get("env_id")

    def follower_log(self, follower: str) -> Path:
        return self.folder / f"launcher-{follower}.log"

    def save(self) -> None:
        # Environment variables may be secrets, so they stay out of the run's folder.
        record = {key: value for key, value in vars(self).items() if key not in ("folder", "env_vars")}
        write_json(self.folder / RECORD, {"format_version": FORMAT_VERSION, **record})

    def settle(self, status: LaunchStatus) -> None:
        """Records a status in which the run has no process."""
        self.status, self.process, self.follower_processes = status, None, []
        self.save()

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / RECORD
        try:
            record = json.loads(path.read_bytes())
            if record.pop("format_version") > FORMAT_VERSION:
                raise UsageError(f"{path} is from a newer release of cleanjax")
            return cls(folder, **record | {"status": LaunchStatus(record["status"])})
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise UsageError(f"{path} is damaged ({error}); delete it to start that run again") from None

    def reload(self) -> None:
        vars(self).update(vars(self.load(self.folder)), env_vars=self.env_vars)

    def add_to_log(self, text: str) -> None:
        with self.log.open("a", encoding="utf-8", errors="backslashreplace") as log:
            log.write(f"{text}\n")


def recorded_runs(sweep: Path) -> list[SweepRun]:
    return [SweepRun.load(record.parent) for record in sorted(sweep.glob(f"*/*/{RECORD}"))]


def outrun(runs: Iterable[SweepRun]) -> list[SweepRun]:
    """The unfinished runs with a sibling that has reached its target."""
    runs = list(runs)
    won = {run.family for run in runs if run.status is LaunchStatus.TARGET_REACHED}
    return [run for run in runs if run.status not in (*FINISHED, LaunchStatus.FAILED) and run.family in won]


def safe_name(text: str) -> str:
    """One path component, whatever `text` holds."""
    name = re.sub(r"[^\w.,=+-]", "_", text).lstrip(".-")
    return name.encode()[:LONGEST_NAME_BYTES].decode(errors="ignore") or "_"


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:8]


def run_folder(sweep: Path, experiment: str, title: str, command: list[str], env: Mapping[str, str]) -> Path:
    """The title is for people. The digest keeps different commands apart, and equal ones together."""
    return sweep / safe_name(experiment) / f"{safe_name(title)}-{digest(experiment, title, command, env)}"
