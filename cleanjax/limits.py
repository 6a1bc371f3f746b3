"""The cores and the memory that this process may use, within a container's or a job's limits."""

import math
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

PROCESS = Path("/proc/self")
MOST_MAPPINGS = Path("/proc/sys/vm/max_map_count")
# For cgroup v2 and v1: the files of a limit and of what is used, and the prefix of the statistics that go with it.
MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.high", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def usable_cores() -> int:
    """Those that this process may run on, or its CPU quota, rounded up, if that is less."""
    return min([os.process_cpu_count() or 1, *_cpu_quotas()])


def available_memory() -> int:
    """In bytes. Cached files count as available, since the kernel drops them before it runs out."""
    return max(0, min([psutil.virtual_memory().available, *_memory_allowances()]))


def mappings_run_low() -> bool:
    """Whether the process has over half of the memory mappings that Linux allows it."""
    allowed = _read(MOST_MAPPINGS)
    return allowed.isdigit() and 2 * (PROCESS / "maps").read_bytes().count(b"\n") > int(allowed)


def _cpu_quotas() -> Iterator[int]:
    for group in _control_groups(PROCESS, "cpu"):
        words = (_read(group / "cpu.max") or _read(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")).split()
        if len(words) == 2 and all(word.isdigit() for word in words):
            yield math.ceil(int(words[0]) / int(words[1]))


def _memory_allowances() -> Iterator[int]:
    for group in _control_groups(PROCESS, "memory"):
        for limit_file, used_file, prefix in MEMORY_FILES:
            if (limit := _read(group / limit_file)).isdigit():
                cached = re.findall(rf"^{prefix}(?:in)?active_file (\d+)", _read(group / "memory.stat"), re.MULTILINE)
                yield int(limit) - max(0, int(_read(group / used_file) or 0) - sum(map(int, cached)))


@cache
def _control_groups(process: Path, controller: str) -> tuple[Path, ...]:
    """The folders of the process's group and of every visible one above it, whose limits all apply."""
    own_groups = {}
    for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", _read(process / "cgroup"), re.MULTILINE):
        if not controllers or controller in controllers.split(","):
            own_groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    folders = []
    mounts = re.findall(r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$", _read(process / "mountinfo"), re.M)
    for root, mount_point, version, options in mounts:
        if version in own_groups and (version == "cgroup2" or controller in options.split(",")):
            # A container's mount starts at its own group, not at the host's root.
            own = own_groups[version]
            inside = own.relative_to(root) if own.is_relative_to(root) else PurePosixPath()
            folders += [Path(mount_point, group) for group in (inside, *inside.parents)]
    return tuple(folders)


def _read(*paths: Path) -> str:
    try:
        return " ".join(path.read_text(errors="replace").strip() for path in paths)
    except OSError:
        return ""
