"""Which folder a command means, and whether what is stored there is the same run."""

import glob
import hashlib
import itertools
import json
import os
import re
import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from cleanjax.config.settings import OPERATIONAL, Settings, flag
from cleanjax.errors import UsageError
from cleanjax.storage import folder

RUNS = Path("runs")
BUDGET = ("total_timesteps", "train_for_seconds", "target_return")
# With the parameters, these decide what a policy does and what its optimiser's state means.
INHERITED = (
    *("network", "channels", "hiddens", "activation", "layer_norm", "separate_critic", "actor_obs"),
    *("frame_stack", "recurrent", "recurrent_size", "recurrent_layers", "state_dependent_std", "initial_std"),
    *("normalize_obs", "obs_clip", "normalize_reward", "normalize_value", "optimizer"),
)

Config = dict[str, Any]


class Claim(NamedTuple):
    path: Path
    lock: filelock.BaseFileLock
    stored: Config | None
    """The config of the run that goes on, if one does."""


def as_json(args: Settings) -> dict[str, Any]:
    """Of an object from Python, such as a table of data, only its type is kept."""

    def text(value: Any) -> Any:
        if getattr(value, "shape", None) == ():
            return value.item()
        return str(value) if isinstance(value, os.PathLike | Enum) else f"<{type(value).__name__}>"

    return json.loads(json.dumps(vars(args), default=text, skipkeys=True))


def learned(settings: Mapping[str, Any]) -> list[str]:
    return [name for name in settings if name not in OPERATIONAL]


def differences(theirs: Mapping[str, Any], ours: Mapping[str, Any], names: Iterable[str]) -> list[str]:
    different = (name for name in names if theirs.get(name) != ours.get(name))
    return [f"{flag(name)} is {theirs.get(name)} there and {ours.get(name)} here" for name in different]


def stored_differences(stored: Config, config: Config, args: Settings, names: Iterable[str]) -> list[str]:
    # A setting that the stored run did not know had, in effect, its default.
    theirs = as_json(type(args)()) | stored["settings"]
    problems = differences(theirs, config["settings"], names)
    # Format 1 says only whether there was one.
    if stored.get("own_network", False) != config["own_network"] or (
        stored.get("own_modules", config["own_modules"]) != config["own_modules"]
    ):
        there, here = (each.get("own_modules") or each.get("own_network") or "none" for each in (stored, config))
        problems.append(f"the user's own modules are {there} there and {here} here")
    return problems


def claim(args: Settings, config: Config, may_find: bool, say: Callable[[str], None]) -> Claim:
    """Locks the run's folder. Without a named one, `may_find` says whether an unfinished run may go on."""
    words = (args.exp_name or config["algorithm"], args.env_id, str(args.seed))
    stem = "__".join(re.sub(r"[^\w.-]+", "-", word).strip(".-")[:40] for word in words)
    if (path := args.run_dir) is None:
        if args.smoke_test or args.sampler_only:
            return _claim_new(f"{stem}__test-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")
        if args.fresh or not may_find or (path := _find_unfinished(stem, args, config, say)) is None:
            settings = json.dumps({name: config["settings"][name] for name in learned(config["settings"])})
            return _claim_new(f"{stem}__{hashlib.sha256(settings.encode()).hexdigest()[:8]}-{config['code_hash'][:6]}")
    path = path.expanduser().absolute()
    # A follower holds the lock for a moment, to see whether the run is alive.
    if (lock := folder.lock(path, patience=1)) is None:
        remedy = "another --run-dir" if args.run_dir else "--fresh for a second run"
        raise UsageError(f"{path} is in use by another process; stop that, or give {remedy}")
    try:
        return Claim(path, lock, _same_run(path, args, config))
    except BaseException:
        lock.release()
        raise


def _claim_new(name: str) -> Claim:
    for number in itertools.count(1):
        path = (RUNS / (name if number == 1 else f"{name}-{number}")).absolute()
        if not _contents(path) and (lock := folder.lock(path, patience=0)):
            if not _contents(path):
                return Claim(path, lock, None)
            lock.release()
    raise AssertionError


def _contents(path: Path) -> list[str]:
    return [name for name in (folder.CONFIG, "checkpoints", folder.METRICS, folder.SUMMARY) if (path / name).exists()]


def _find_unfinished(stem: str, args: Settings, config: Config, say: Callable[[str], None]) -> Path | None:
    """The newest run of this very command, unless it has finished."""
    names = [*learned(config["settings"]), *BUDGET, *(["precision"] if args.precision != "auto" else [])]
    alike = []
    for path in RUNS.glob(f"{glob.escape(stem)}__*/{folder.CONFIG}"):
        with suppress(UsageError):
            stored = folder.read_config(path.parent)
            same_start = stored.get("init_update") == config["init_update"]
            if same_start and not (stored["settings"]["smoke_test"] or stored_differences(stored, config, args, names)):
                alike.append((path.stat().st_mtime_ns, path.parent, stored["code_hash"]))
    alike.sort(reverse=True)
    same_code = [path for _, path, code in alike if code == config["code_hash"] or args.allow_changed_code]
    if same_code and not folder.is_finished(same_code[0]):
        return same_code[0]
    if alike and not folder.is_finished(other := alike[0][1]):
        say(f"The code has changed, so this is a new run. --allow-changed-code --run-dir {other} resumes the old one")
    return None


def _same_run(path: Path, args: Settings, config: Config) -> Config | None:
    if not (contents := _contents(path)):
        return None
    if folder.CONFIG not in contents:
        raise UsageError(f"{path} holds {contents[0]} but no config.json; give another --run-dir")
    stored = folder.read_config(path)
    if args.smoke_test and stored["settings"].get("smoke_test"):
        folder.clear_smoke_test(path)
        return None
    if args.fresh or args.smoke_test:
        option = "--fresh" if args.fresh else "--smoke-test"
        raise UsageError(f"{path} holds a run, which {option} does not overwrite; give another --run-dir")
    problems = stored_differences(stored, config, args, learned(config["settings"]))
    # Resuming by name is meant to outlast a release, so there only the user's own code counts.
    code = "own_code_hash" if args.resume else "code_hash"
    if stored.get(code, config[code]) != config[code] and not args.allow_changed_code:
        whose = "your own" if args.resume else f"{stored['algorithm']}, the package or your own"
        problems.append(f"its code ({whose}) differs; --allow-changed-code accepts that")
    if problems:
        raise UsageError(*(f"{path} holds another run: {problem}" for problem in problems))
    return stored


def continued(stored: Config, config: Config, update: int) -> Config:
    """`config` with the stored run's history, and with any change that bears on the result from `update` on."""
    before, now = (
        {"code_hash": each["code_hash"], "total_timesteps": each["settings"]["total_timesteps"]}
        | {"precision": each.get("precision", config["precision"])}
        for each in (stored, config)
    )
    changed = [name for name in before if before[name] != now[name]]
    changes = [{"after_update": update, "what": name, "from": before[name], "to": now[name]} for name in changed]
    kept = {name: stored[name] for name in ("tracker_id", "init_update") if name in stored}
    return config | kept | {"changes": stored["changes"] + changes}
