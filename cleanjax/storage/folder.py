"""A run's folder: its lock, `config.json`, `summary.json`, and the names of its other files."""

import json
import shutil
from pathlib import Path
from typing import Any

import filelock

from cleanjax.errors import UsageError
from cleanjax.storage.formats import check_format

CONFIG, SUMMARY, METRICS, LOCK = "config.json", "summary.json", "metrics.jsonl", "run.lock"
OWN_NETWORK, EXPORT = "network.jax", "policy.jax"
EXPORTS = (EXPORT, "policy.onnx")
FINISHED = ("completed", "target_reached", "time_limit", "stopped")


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / CONFIG
    if not path.is_file():
        raise UsageError(
            f"{folder} is not a run folder: " + ("it has no config.json" if folder.is_dir() else "no such folder")
        )
    try:
        config = json.loads(path.read_bytes())
        check_format(config["format_version"], folder)
        if missing := {"algorithm", "settings", "spaces", "code_hash"} - config.keys():
            raise KeyError(*missing)
    except (ValueError, KeyError, TypeError, OSError) as error:
        raise UsageError(f"{path} is damaged, or is not cleanjax's ({type(error).__name__}: {error})") from None
    return config


def read_summary(folder: Path) -> dict[str, Any]:
    """Empty while the run goes on, and after it was killed."""
    try:
        return json.loads((folder / SUMMARY).read_bytes())
    except FileNotFoundError, ValueError:
        return {}


def is_finished(folder: Path) -> bool:
    """The summary is written last, after every output."""
    return read_summary(folder).get("status") in FINISHED


def lock(folder: Path, patience: float) -> filelock.BaseFileLock | None:
    """Makes the folder and locks it; None if another run has it."""
    held = filelock.FileLock(folder / LOCK, thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held.acquire(timeout=patience)
    except filelock.Timeout:
        return None
    except OSError as error:
        raise UsageError(f"cannot use {folder} as the run's folder: {error.strerror}") from None
    return held


def set_exports_aside(folder: Path, update: int) -> None:
    """Before the checkpoint of `update` is written, so that an older policy does not pass as the current one."""
    for path in (folder / name for name in EXPORTS):
        if path.exists():
            path.replace(path.with_stem(f"{path.stem}-before-update-{update}"))


def clear_smoke_test(folder: Path) -> None:
    """The config goes last, so that a kill leaves what is still known as a smoke test."""
    (folder / SUMMARY).unlink(missing_ok=True)
    for name in ("checkpoints", "evaluation", "videos"):
        shutil.rmtree(folder / name, ignore_errors=True)
    for pattern in (METRICS, "events.out.*", "evaluations.jsonl", "train.log", OWN_NETWORK, *EXPORTS, CONFIG):
        for path in folder.glob(pattern):
            path.unlink()
