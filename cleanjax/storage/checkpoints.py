"""Checkpoints: named arrays in Orbax's format, and a manifest with the counters and every file's digest.

One is written under a temporary name and renamed when it is whole. Nothing in it is pickled.
"""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cleanjax.atomic_files import sync, write_json
from cleanjax.errors import RunError
from cleanjax.rl.arrays import named_arrays
from cleanjax.storage.bookmark import BOOKMARK, Bookmark
from cleanjax.storage.formats import FORMAT_VERSION, check_format, migrate_arrays
from cleanjax.storage.progress import Progress, Rank, Snapshot

KEEP_NEWEST = 3
MANIFEST = "manifest.json"
BEST, EVALUATING = "best-", "evaluating."


class DamagedCheckpoint(RunError):
    pass


class Checkpoint(NamedTuple):
    progress: Progress
    arrays: dict[str, np.ndarray]
    evaluating: Snapshot | None
    """A policy whose evaluation had not ended."""


class Manifest(NamedTuple):
    version: int
    progress: Progress
    digests: dict[str, str]
    rank: Rank | None
    evaluating: Progress | None


def listed(run_dir: Path, prefix: str = "") -> list[Path]:
    """The checkpoints that a run can resume from, oldest first. Each is named for its update."""
    paths = (path for path in (run_dir / "checkpoints").glob(f"{prefix}*") if path.name[len(prefix) :].isdecimal())
    return sorted(paths, key=lambda path: int(path.name[len(prefix) :]))


def best(run_dir: Path) -> tuple[Rank, Path] | None:
    ranked = []
    for path in (*listed(run_dir), *listed(run_dir, BEST)):
        with suppress(DamagedCheckpoint):
            if rank := _read_manifest(path).rank:
                ranked.append((rank, path))
    return max(reversed(ranked), key=lambda each: each[0], default=None)


def save(
    run_dir: Path, state: Any, progress: Progress, evaluating: Snapshot | None = None, bookmark: Bookmark | None = None
) -> None:
    arrays, notes = named_arrays(state), {}
    if bookmark:
        arrays[BOOKMARK] = bookmark.as_bytes()
    if evaluating:
        arrays |= {EVALUATING + name: array for name, array in _policy_arrays(evaluating).items()}
        notes = {"evaluating": asdict(evaluating.progress)}
    _write(run_dir / "checkpoints" / str(progress.update), arrays, progress, notes)
    _prune(run_dir)


def save_best(run_dir: Path, snapshot: Snapshot, rank: Rank) -> None:
    """The policy alone, so it can be scored and exported, but not resumed."""
    path = run_dir / "checkpoints" / f"{BEST}{snapshot.progress.update}"
    _write(path, _policy_arrays(snapshot), snapshot.progress, {"rank": rank._asdict()})
    _prune(run_dir)


def load(path: Path, as_format: int = FORMAT_VERSION) -> Checkpoint:
    manifest = _read_manifest(path)
    try:
        found = _digests(path)
        if wrong := [name for name, digest in manifest.digests.items() if found.get(name) != digest]:
            raise ValueError(f"{wrong[0]} is missing or has changed")
        arrays = migrate_arrays(_with_orbax("restore", path), manifest.version, as_format)
    except (OSError, ValueError) as error:
        raise DamagedCheckpoint(f"{path} is damaged: {error}") from None
    waiting = {name.removeprefix(EVALUATING): arrays.pop(name) for name in list(arrays) if name.startswith(EVALUATING)}
    return Checkpoint(
        manifest.progress, arrays, Snapshot(manifest.evaluating, waiting) if manifest.evaluating else None
    )


def load_newest(run_dir: Path, warn: Callable[[str], None], as_format: int = FORMAT_VERSION) -> Checkpoint | None:
    """The newest whole checkpoint; None only if the folder has none at all."""
    paths = listed(run_dir)
    for path in reversed(paths):
        try:
            return load(path, as_format)
        except DamagedCheckpoint as error:
            warn(f"warning: {error}")
    if paths:
        raise DamagedCheckpoint(f"every checkpoint in {run_dir} is damaged; restore one, or give another --run-dir")
    return None


def set_aside_after(run_dir: Path, update: int) -> None:
    """Frees the names of the damaged checkpoints that a resumed run has passed over."""
    for path in listed(run_dir):
        if int(path.name) > update:
            damaged = path.with_name(f"damaged-{path.name}")
            shutil.rmtree(damaged, ignore_errors=True)
            path.rename(damaged)


def _policy_arrays(snapshot: Snapshot) -> dict[str, np.ndarray]:
    return named_arrays({"policy": snapshot.policy})


def _write(final: Path, arrays: dict[str, np.ndarray], progress: Progress, notes: dict[str, Any]) -> None:
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise RunError(f"{name} is NaN or infinite after update {progress.update}")
    temporary = final.with_name(f"tmp-{final.name}")
    try:
        for leftover in final.parent.glob("tmp-*"):
            shutil.rmtree(leftover)
        temporary.mkdir(parents=True)
        # Orbax meets a full disk with pages of tracebacks from threads that outlive it, so try the room first.
        (temporary / MANIFEST).write_bytes(bytes(sum(array.nbytes for array in arrays.values())))
        _with_orbax("save", temporary, arrays)
        # Its marker names the absolute path, which should not travel with a shared checkpoint.
        (temporary / "state" / "commit_success.txt").write_bytes(b"")
        manifest = {"format_version": FORMAT_VERSION, "progress": asdict(progress), **notes}
        write_json(temporary / MANIFEST, manifest | {"sha256": _digests(temporary, durable=True)})
        if final.exists():
            _remove(final)
        temporary.rename(final)
        sync(final.parent)
    except Exception as error:
        shutil.rmtree(temporary, ignore_errors=True)
        raise RunError(f"could not write {final}: {error}") from error


def _prune(run_dir: Path) -> None:
    keep = {*listed(run_dir)[-KEEP_NEWEST:], *(best(run_dir) or ())[1:]}
    for path in {*listed(run_dir), *listed(run_dir, BEST)} - keep:
        _remove(path)


def _remove(path: Path) -> None:
    # Renamed first, so that nobody finds half of it under its name.
    shutil.rmtree(path.rename(path.with_name(f"tmp-old-{path.name}")))


def _read_manifest(path: Path) -> Manifest:
    try:
        stored = json.loads((path / MANIFEST).read_bytes())
        check_format(version := stored["format_version"], path)
        progress, rank = Progress(**stored["progress"]), stored.get("rank") and Rank(**stored["rank"])
        # Format 1 had no separate best: it kept the checkpoint with the highest return.
        if version == 1 and progress.episodic_return is not None:
            rank = Rank(False, progress.episodic_return)
        evaluating = stored.get("evaluating") and Progress(**stored["evaluating"])
        return Manifest(version, progress, stored["sha256"], rank, evaluating)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpoint(f"{path} is damaged: cannot read {MANIFEST} ({error})") from None


def _digests(folder: Path, durable: bool = False) -> dict[str, str]:
    digests = {}
    for path in sorted((folder / "state").rglob("*")):
        if durable:
            sync(path)
        if path.is_file():
            digests[path.relative_to(folder).as_posix()] = hashlib.sha256(path.read_bytes()).hexdigest()
    return digests


def _with_orbax(method: str, checkpoint: Path, *arguments: Any) -> Any:
    """Orbax is slow to import, and a run's start does not need it."""
    import orbax.checkpoint as ocp

    alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    orbax = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone)
    # In a thread of its own, it leaves a notebook's event loop alone.
    with _plain_name_for(checkpoint) as plain, ThreadPoolExecutor(1) as thread:
        return thread.submit(getattr(orbax, method), plain / "state", *arguments).result()


@contextmanager
def _plain_name_for(folder: Path) -> Iterator[Path]:
    """Orbax reads a path as a URL, in which a backslash or a byte that is not UTF-8 means something else."""
    with tempfile.TemporaryDirectory() as scratch:
        (link := Path(scratch, "checkpoint")).symlink_to(folder.absolute())
        yield link
