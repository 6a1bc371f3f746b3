"""Where log points go: `metrics.jsonl`, TensorBoard, and Weights & Biases if asked."""

import json
import math
import secrets
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any

from cleanjax.atomic_files import write_atomically
from cleanjax.errors import RunError
from cleanjax.storage.folder import METRICS
from cleanjax.storage.progress import Progress, mean_info
from cleanjax.storage.tracker import Tracker

Point = dict[str, float]


def log_point(progress: Progress, **groups: dict[str, float]) -> Point:
    """A name without a group of its own goes into the one that it is given under."""
    point = {
        "global_step": progress.global_step,
        "update": progress.update,
        "wall_seconds": round(progress.wall_seconds, 4),
        "charts/SPS": progress.sps or progress.global_step / progress.wall_seconds,
        "charts/episodes": progress.episodes,
    }
    if progress.episodic_return is not None:
        point["charts/avg_episodic_return"] = progress.episodic_return
        point["charts/avg_episodic_length"] = fmean(progress.lengths)
    if progress.balanced_return is not None:
        point["charts/balanced_return"] = progress.balanced_return
    for group, values in groups.items():
        point |= {name if "/" in name else f"{group}/{name}": value for name, value in values.items()}
    return point | {f"info/{name}": value for name, value in mean_info(progress.infos).items()}


def open_board(folder: Path, **options: Any) -> Any:
    from tensorboardX import SummaryWriter

    return SummaryWriter(str(folder), filename_suffix=f".{secrets.token_hex(2)}", **options)


class MetricsLog:
    def __init__(self, folder: Path, start: Progress, tracker: Tracker | None) -> None:
        """Points after `start` came from a run that was killed, and are about to be made again."""
        self._path, self._tracker = folder / METRICS, tracker
        self._replace([line for line in self._lines() if _update_of(line) <= start.update])
        self._board = open_board(folder, purge_step=start.global_step + 1, flush_secs=10)

    def write(self, point: Point) -> None:
        try:
            with self._path.open("a") as file:
                file.write(json.dumps(point) + "\n")
        except OSError as error:
            raise RunError(f"could not write {self._path}: {error.strerror}") from error
        self._show(point)

    def amend(self, progress: Progress, values: Point) -> None:
        """Adds what became known later to the point of that update."""
        lines = self._lines()
        for index in reversed(range(len(lines))):
            if _update_of(lines[index]) == progress.update:
                lines[index] = json.dumps(json.loads(lines[index]) | values).encode() + b"\n"
                break
        self._replace(lines)
        self._show({"global_step": progress.global_step} | values)

    def close(self, failed: bool) -> None:
        with ExitStack() as stack:
            if self._tracker is not None:
                stack.callback(self._tracker.close, failed)
            self._board.close()

    def _show(self, point: Point) -> None:
        from tensorboardX.proto.summary_pb2 import Summary

        # As one event, which costs a tenth of one for each name.
        values = [Summary.Value(tag=name, simple_value=value) for name, value in point.items() if "/" in name]
        self._board.file_writer.add_summary(Summary(value=values), int(point["global_step"]))
        if self._tracker is not None:
            self._tracker.log(point)

    def _lines(self) -> list[bytes]:
        return self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []

    def _replace(self, lines: list[bytes]) -> None:
        write_atomically(self._path, b"".join(lines))


def _update_of(line: bytes) -> float:
    try:
        return json.loads(line)["update"] if line.endswith(b"\n") else math.inf
    except ValueError:
        return math.inf
