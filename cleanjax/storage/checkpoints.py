"""Checkpoints: named arrays in Orbax's format, and a manifest with the counters and every file's digest.

One is written under a temporary name and renamed when it is whole. Nothing in it is pickled.
"""

import hashlib
import json
import shutil
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from cleanjax.atomic_files import sync, write_json
from cleanjax.errors import RunError, UsageError
from cleanjax.storage.folder import FORMAT_VERSION, check_format
from cleanjax.storage.progress import Progress

KEEP_NEWEST = 3
MANIFEST = "manifest.json"


class DamagedCheckpoint(RunError):
    pass


class Checkpoint(NamedTuple):
    progress: Progress
    arrays: dict[str, np.ndarray]


def named(tree: Any) -> dict[str, Any]:
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def named_arrays(tree: Any) -> dict[str, np.ndarray]:
    return {name: np.asarray(leaf) for name, leaf in named(tree).items()}


def fill(template: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The inverse of `named_arrays`. Where the template has a Python number, so has the result."""

    def stored(path: jax.tree_util.KeyPath, leaf: Any) -> Any:
        name = _name(path)
        if name not in arrays:
            raise UsageError(f"the checkpoint has no {name}: its network, normalisers or optimiser differ")
        if arrays[name].shape != np.shape(leaf):
            raise UsageError(f"the checkpoint's {name} has shape {arrays[name].shape}, not {np.shape(leaf)}")
        return arrays[name].item() if np.isscalar(leaf) else arrays[name]

    return jax.tree.map_with_path(stored, template)


def params_sha256(params: Any) -> str:
    digest = hashlib.sha256()
    for _, array in sorted(named_arrays(params).items()):
        digest.update(array.tobytes())
    return digest.hexdigest()


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".").replace("/", ".")


def listed(run_dir: Path) -> list[Path]:
    """The folder's checkpoints, oldest first. Each is named for its update."""
    paths = (path for path in (run_dir / "checkpoints").glob("*") if path.name.isdecimal())
    return sorted(paths, key=lambda path: int(path.name))


def best(run_dir: Path) -> Path | None:
    """The one that was saved at the highest mean return; the newest of equals."""
    scored = []
    for path in listed(run_dir):
        try:
            progress = _read_manifest(path)[0]
        except DamagedCheckpoint:
            continue
        if progress.episodic_return is not None:
            scored.append((progress.episodic_return, progress.update, path))
    return max(scored)[2] if scored else None


def save(run_dir: Path, state: Any, progress: Progress) -> None:
    final = run_dir / "checkpoints" / str(progress.update)
    if final.exists():
        return
    arrays = named_arrays(state)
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
        _checkpointer().save(temporary / "state", arrays)
        # Its marker names the absolute path, which should not travel with a shared checkpoint.
        (temporary / "state" / "commit_success.txt").write_bytes(b"")
        manifest = {"format_version": FORMAT_VERSION, "progress": asdict(progress)}
        write_json(temporary / MANIFEST, manifest | {"sha256": _digests(temporary, durable=True)})
        temporary.rename(final)
        sync(final.parent)
    except Exception as error:
        shutil.rmtree(temporary, ignore_errors=True)
        raise RunError(f"could not write {final}: {error}") from error
    keep = {*listed(run_dir)[-KEEP_NEWEST:], best(run_dir)}
    for path in listed(run_dir):
        if path not in keep:
            # Renamed first, so that nobody finds half of it under its name.
            shutil.rmtree(path.rename(path.with_name(f"tmp-old-{path.name}")))


def load(path: Path) -> Checkpoint:
    progress, digests = _read_manifest(path)
    try:
        found = _digests(path)
        if wrong := [name for name, digest in digests.items() if found.get(name) != digest]:
            raise ValueError(f"{wrong[0]} is missing or has changed")
        return Checkpoint(progress, _checkpointer().restore((path / "state").absolute()))
    except (OSError, ValueError) as error:
        raise DamagedCheckpoint(f"{path} is damaged: {error}") from None


def load_newest(run_dir: Path, warn: Callable[[str], None]) -> Checkpoint | None:
    """The newest whole checkpoint; None only if the folder has none at all."""
    paths = listed(run_dir)
    for path in reversed(paths):
        try:
            return load(path)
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


def _read_manifest(path: Path) -> tuple[Progress, dict[str, str]]:
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        check_format(manifest["format_version"], path)
        return Progress(**manifest["progress"]), manifest["sha256"]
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


def _checkpointer() -> Any:
    """One that waits for no other process. Orbax is slow to import, and a run's start does not need it."""
    import orbax.checkpoint as ocp

    alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone)
