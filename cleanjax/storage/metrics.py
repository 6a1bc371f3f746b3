"""Where log points go: `metrics.jsonl`, TensorBoard, and Weights & Biases if asked."""

import json
import os
import secrets
from pathlib import Path
from typing import Any

from cleanjax.atomic_files import write_atomically
from cleanjax.config.settings import Settings
from cleanjax.storage.progress import Progress


class MetricsLog:
    def __init__(self, args: Settings, folder: Path, config: dict[str, Any], start: Progress) -> None:
        """Points after `start` came from a run that was killed, and are about to be made again."""
        from tensorboardX import SummaryWriter

        path = folder / "metrics.jsonl"
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        write_atomically(path, b"".join(line for line in lines if _update_of(line) <= start.update))
        self._file = path.open("a", buffering=1)
        self._board = SummaryWriter(
            str(folder),
            purge_step=start.global_step + 1,
            flush_secs=10,
            filename_suffix=f".{secrets.token_hex(2)}",
        )
        self._tracker = _start_tracker(args, folder, config) if args.track else None

    def write(self, point: dict[str, float]) -> None:
        step = int(point["global_step"])
        self._file.write(json.dumps(point) + "\n")
        for name, value in point.items():
            if "/" in name:
                self._board.add_scalar(name, value, step)
        if self._tracker is not None:
            self._tracker.log(point, step=step)

    def close(self, failed: bool) -> None:
        self._board.close()
        if self._tracker is not None:
            self._tracker.finish(exit_code=int(failed))
        self._file.close()


def _update_of(line: bytes) -> float:
    try:
        return json.loads(line)["update"] if line.endswith(b"\n") else float("inf")
    except ValueError:
        return float("inf")


def _start_tracker(args: Settings, folder: Path, config: dict[str, Any]) -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb.init(
        project=args.wandb_project_name,
        entity=args.wandb_entity,
        id=config["tracker_id"],
        resume="allow",
        name=folder.name,
        dir=folder,
        config=config["settings"] | {"exp_name": args.exp_name or config["algorithm"]},
        allow_val_change=True,
        settings=wandb.Settings(console="off"),
    )
