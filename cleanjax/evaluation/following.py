"""Working beside a live run: its newest checkpoints as they appear, and where the results go."""

import json
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import filelock

from cleanjax.errors import UsageError
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.storage import checkpoints
from cleanjax.storage.folder import FINISHED, LOCK, read_summary

POLL_SECONDS = 0.5


def follow(run_dir: Path, patience: float) -> Iterator[TrainedPolicy]:
    """The policy of each newest checkpoint, until the run ends. It may take `patience` seconds to start."""
    policy, tried, seen_alive = None, None, False
    deadline, earlier_ending = time.monotonic() + patience, read_summary(run_dir)
    while True:
        # Looked at before the checkpoints, so that the last one is never missed.
        alive = _alive(run_dir)
        summary = read_summary(run_dir)
        seen_alive |= alive
        if (paths := checkpoints.listed(run_dir)) and paths[-1] != tried:
            tried = paths[-1]
            try:
                if policy is None:
                    policy = TrainedPolicy(run_dir, tried.name)
                else:
                    policy.load(tried.name)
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


def log_score(run_dir: Path, result: dict[str, Any]) -> None:
    with (run_dir / "evaluations.jsonl").open("a") as log:
        log.write(json.dumps(result) + "\n")
    with closing(_board(run_dir)) as board:
        board.add_scalar("eval/episodic_return", result["mean_return"], result["global_step"])


def log_video(run_dir: Path, gif: Path, global_step: int) -> None:
    from tensorboardX.proto.summary_pb2 import Summary

    value = Summary.Value(tag="eval/video", image=Summary.Image(encoded_image_string=gif.read_bytes()))
    with closing(_board(run_dir)) as board:
        board.file_writer.add_summary(Summary(value=[value]), global_step)


def _board(run_dir: Path) -> Any:
    """In a folder of its own: TensorBoard reads only the newest file of each."""
    from tensorboardX import SummaryWriter

    return SummaryWriter(str(run_dir / "evaluation"), filename_suffix=f".{secrets.token_hex(2)}")
