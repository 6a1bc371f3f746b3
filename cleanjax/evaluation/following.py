"""Working beside a live run: its newest checkpoints as they appear, and where the results go."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import filelock

from cleanjax.errors import UsageError
from cleanjax.evaluation.loading import PolicyLoader
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.evaluation.scoring import Score
from cleanjax.storage import checkpoints
from cleanjax.storage.folder import FINISHED, LOCK, read_summary
from cleanjax.storage.metrics import open_board

POLL_SECONDS = 0.5


def follow(run_dir: Path, patience: float, **own_modules: Any) -> Iterator[TrainedPolicy]:
    """The policy of each newest checkpoint, until the run ends. It may take `patience` seconds to start."""
    loader, tried, seen_alive = None, None, False
    deadline, earlier_ending = time.monotonic() + patience, read_summary(run_dir)
    while True:
        # Looked at before the checkpoints, so that the last one is never missed.
        alive = _alive(run_dir)
        summary = read_summary(run_dir)
        seen_alive |= alive
        if (paths := checkpoints.listed(run_dir)) and paths[-1] != tried:
            tried = paths[-1]
            try:
                loader = loader or PolicyLoader(run_dir, **own_modules)
                policy = loader.load(tried.name)
            except (checkpoints.DamagedCheckpoint, UsageError) as error:
                if tried.exists() and isinstance(error, UsageError):
                    raise
                print(f"Skipping checkpoint {tried.name}: {error}", file=sys.stderr)
            else:
                yield policy
            continue
        ended = seen_alive or summary != earlier_ending or summary.get("status") in FINISHED
        if not alive and (ended or time.monotonic() > deadline):
            if tried is None:
                raise UsageError(f"no run is going on in {run_dir}, and it has no checkpoint")
            return
        time.sleep(POLL_SECONDS)


def _alive(run_dir: Path) -> bool:
    """A run holds its folder's lock, and loses it however it ends."""
    if not (run_dir / "config.json").exists() or not (run_dir / LOCK).exists():
        return False
    try:
        with filelock.FileLock(run_dir / LOCK, timeout=0):
            return False
    except filelock.Timeout:
        return True


def log_score(run_dir: Path, score: Score) -> None:
    path, line = run_dir / "evaluations.jsonl", json.dumps(asdict(score)).encode() + b"\n"
    if path.exists() and line in path.read_bytes():
        return
    with path.open("ab") as log:
        log.write(line)
    with closing(_board(run_dir)) as board:
        for name, value in (score.metrics | {"eval/episodic_return": score.mean_return}).items():
            board.add_scalar(name, value, score.global_step)


def log_video(run_dir: Path, gif: Path, global_step: int) -> None:
    from tensorboardX.proto.summary_pb2 import Summary

    value = Summary.Value(tag="eval/video", image=Summary.Image(encoded_image_string=gif.read_bytes()))
    with closing(_board(run_dir)) as board:
        board.file_writer.add_summary(Summary(value=[value]), global_step)


def _board(run_dir: Path) -> Any:
    """In a folder of its own: TensorBoard reads only the newest file of each."""
    return open_board(run_dir / "evaluation")
