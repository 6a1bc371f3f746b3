"""What a run's folder says about it. Any command may write these files, so nothing is assumed."""

import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

RECORD = "launch.json"
CONFIG = "config.json"
METRICS = "metrics.jsonl"
SUMMARY = "summary.json"
RETURN = "charts/avg_episodic_return"
TAIL_BYTES = 32_768


class Standing(NamedTuple):
    updates: float | None = None
    seconds: float | None = None
    steps: float | None = None
    episodes: float | None = None
    episodic_return: float | None = None
    sps: float | None = None


SUMMARY_KEYS = ("updates", "wall_seconds", "global_step", "episodes", "episodic_return", "sps")
METRICS_KEYS = ("update", "wall_seconds", "global_step", "charts/episodes", RETURN, "charts/SPS")


def find_runs(root: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(root):
        if {RECORD, METRICS, SUMMARY} & set(files) or (
            CONFIG in files and "algorithm" in read_object(Path(folder, CONFIG))
        ):
            subfolders.clear()
            yield Path(folder)
        subfolders.sort()


def read_standing(folder: Path) -> Standing:
    """From the summary if there is one, else the latest of each figure in the log."""
    if summary := read_object(folder / SUMMARY):
        return Standing(*(number(summary.get(key)) for key in SUMMARY_KEYS))
    latest: dict[str, Any] = {}
    for line in tail(folder / METRICS).splitlines():
        latest |= parse_object(line)
    return Standing(*(number(latest.get(key)) for key in METRICS_KEYS))


def read_ranking_score(folder: Path) -> float | None:
    """The score to compare runs by. After a start the short episodes end first, which biases the plain mean."""
    summary = read_object(folder / SUMMARY)
    for key in ("eval_return", "balanced_return"):
        if key in summary:
            return number(summary[key])
    return read_standing(folder).episodic_return


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def read_object(path: Path) -> dict[str, Any]:
    return parse_object(read_bytes(path))


def parse_object(text: bytes) -> dict[str, Any]:
    """Empty for anything but a whole JSON object: a live run's last line may be half written."""
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def number(value: Any) -> float | None:
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def tail(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - TAIL_BYTES))
            return file.read()
    except FileNotFoundError:
        return b""


def format_number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
