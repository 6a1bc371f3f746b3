"""What a job asks of SLURM: the user's template, under the launcher's flags."""

import argparse
import codecs
import math
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cleanjax.benchmark.plan.options import SweepOptions
from cleanjax.errors import UsageError

# The directives that the launcher has to know of, with their other spellings.
DIRECTIVES = {
    "nodes": ["-N"],
    "ntasks": ["-n"],
    "ntasks-per-node": ["--tasks-per-node"],
    "ntasks-per-gpu": [],
    "ntasks-per-socket": [],
    "gpus": ["-G"],
    "gpus-per-task": [],
    "gpu-bind": ["--tres-bind"],
}


@dataclass(frozen=True)
class JobScript:
    head: str
    """The script, less its last line."""
    flags: dict[str, str]
    """For `sbatch`. Resources that are not asked for are left to the template and the cluster."""
    directives: dict[str, str]
    """The template's."""

    @classmethod
    def of(cls, options: SweepOptions) -> Self:
        head = read_template(options.slurm_sbatch_template)
        directives = read_directives(head)
        flags = {
            "signal": f"B:USR1@{warning_seconds(options)}",
            "partition": options.slurm_partition,
            "time": options.slurm_timeout,
            "nodes": options.slurm_nodes,
            # Left to itself, SLURM fills a whole node's cores with tasks.
            "ntasks-per-node": options.slurm_tasks_per_node or (None if counts_tasks(directives) else 1),
            "cpus-per-task": options.slurm_cpus_per_task,
            "gres": options.slurm_gpus_per_node and f"gpu:{options.slurm_gpus_per_node}",
        }
        return cls(head, {name: str(value) for name, value in flags.items() if value}, directives)

    @property
    def tasks(self) -> int | None:
        """The number of a run's processes, unless that depends on what SLURM allocates."""
        asked = self.directives | self.flags
        factors = (
            [asked["ntasks"]] if "ntasks" in asked else [asked.get("nodes", "1"), asked.get("ntasks-per-node", "")]
        )
        return math.prod(map(int, factors)) if all(map(str.isdecimal, factors)) else None


def counts_tasks(directives: dict[str, str]) -> bool:
    return any(name.startswith("ntasks") for name in directives) or {"gpus", "gpus-per-task"} <= directives.keys()


def read_template(path: str | None) -> str:
    """Editors on Windows add a byte-order mark, which would hide the first line from SLURM."""
    template = ""
    if path:
        try:
            wide = Path(path).read_bytes().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            template = Path(path).read_text(encoding="utf-16" if wide else "utf-8-sig").lstrip()
        except (OSError, UnicodeError) as error:
            raise UsageError(f"cannot read --slurm-sbatch-template: {error}") from None
    if placeholder := re.search(r"\$\{?CMD\b|\{\{\w+\}\}", template):
        raise UsageError(f"remove the line with {placeholder[0]} from {path}: the command is added at its end")
    return template if template.startswith("#!") else f"#!/bin/bash\n{template}"


def read_directives(script: str) -> dict[str, str]:
    """As `sbatch` does, this stops at the first command."""
    comments = re.split(r"^[ \t]*[^#\s]", script, maxsplit=1, flags=re.MULTILINE)[0]
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name, spellings in DIRECTIVES.items():
        parser.add_argument(f"--{name}", *spellings, dest=name, default=argparse.SUPPRESS)
    try:
        lines = re.findall(r"^#SBATCH\s(.*)", comments, re.MULTILINE)
        return vars(parser.parse_known_args([word for line in lines for word in shlex.split(line, comments=True)])[0])
    except (ValueError, argparse.ArgumentError) as error:
        raise UsageError(f"cannot read the #SBATCH lines of --slurm-sbatch-template: {error}") from None


def warning_seconds(options: SweepOptions) -> int:
    """How early the time limit is announced: time to save and requeue, but never most of a short job."""
    days, _, clock = (options.slurm_timeout or "0").rpartition("-")
    parts = clock.split(":")
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    limit = sum(int(n) * unit for n, unit in zip((days, *parts), (86400, *units), strict=False) if n.isdecimal())
    return round(min(options.grace_seconds + 10, limit / 4 or math.inf))
