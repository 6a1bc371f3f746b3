"""A run's folder: its name, its lock, `config.json` and `summary.json`."""

import dataclasses
import hashlib
import json
import re
import secrets
import time
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from cleanjax.atomic_files import write_json
from cleanjax.config.settings import OPERATIONAL, Settings, flag
from cleanjax.envs.batch import EnvSpec
from cleanjax.errors import UsageError

FORMAT_VERSION = 1
LOCK = "run.lock"
FINISHED = ("completed", "target_reached", "time_limit")
PACKAGES = ("cleanjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "envpool", "gymnasium", "numpy")


def check_format(version: Any, where: Path) -> None:
    if version > FORMAT_VERSION:
        raise UsageError(f"{where} has format {version}, from a newer cleanjax; this one reads up to {FORMAT_VERSION}")


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / "config.json"
    if not path.is_file():
        raise UsageError(
            f"{folder} is not a run folder: " + ("it has no config.json" if folder.is_dir() else "no such folder")
        )
    try:
        config = json.loads(path.read_bytes())
        check_format(config["format_version"], folder)
        if missing := {"algorithm", "settings", "spaces", "code_hash"} - config.keys():
            raise KeyError(*missing)
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path} is damaged, or is not cleanjax's ({type(error).__name__}: {error})") from None
    return config


def read_summary(folder: Path) -> dict[str, Any]:
    """Empty while the run goes on, and after it was killed."""
    try:
        return json.loads((folder / "summary.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def as_json(args: Settings) -> dict[str, Any]:
    return json.loads(json.dumps(dataclasses.asdict(args), default=str))


def learned(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in OPERATIONAL}


def differences(theirs: dict[str, Any], ours: dict[str, Any]) -> list[str]:
    return [
        f"{flag(name)} is {theirs.get(name)} there and {ours.get(name)} here"
        for name in ours
        if name in theirs and theirs[name] != ours[name]
    ]


def new_config(args: Settings, env: EnvSpec, script: Path, command: Sequence[str], code: str) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "algorithm": script.stem,
        "settings": as_json(args),
        "command": list(command),
        "code_hash": code,
        "versions": {name: version for name in PACKAGES for version in _installed(name)},
        "environment": {"backend": env.backend, "family": env.family, "protocol": env.protocol},
        "spaces": json.loads(json.dumps(dataclasses.asdict(env.spaces))),
        "tracker_id": secrets.token_hex(8),
        "changes": [],
    }


def _installed(package: str) -> list[str]:
    return [distribution.version for distribution in metadata.distributions(name=package)][:1]


class RunFolder:
    """Holds the lock from its making until `close`. Only process 0 has one."""

    def __init__(self, args: Settings, config: dict[str, Any], say: Callable[[str], None]) -> None:
        self.path = _choose(args, config, say).absolute()
        self.config = config
        self._lock = filelock.FileLock(self.path / LOCK, thread_local=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            # A follower holds the lock for a moment, to see whether the run is alive.
            self._lock.acquire(timeout=1)
        except filelock.Timeout:
            raise UsageError(
                f"{self.path} is in use by another process; stop that, or give another --run-dir"
            ) from None
        except OSError as error:
            raise UsageError(f"cannot use {self.path} as the run's folder: {error.strerror}") from None
        try:
            self._stored = self._check_stored(args)
        except UsageError:
            self.close()
            raise

    def write_config(self, update: int) -> None:
        """Records the settings in force from `update` on, and any change that bears on the result."""
        if stored := self._stored:
            before = {
                "code_hash": stored["code_hash"],
                "total_timesteps": stored["settings"]["total_timesteps"],
            }
            now = {
                "code_hash": self.config["code_hash"],
                "total_timesteps": self.config["settings"]["total_timesteps"],
            }
            changes = [
                {"after_update": update, "what": name, "from": before[name], "to": now[name]}
                for name in before
                if before[name] != now[name]
            ]
            self.config |= {"tracker_id": stored["tracker_id"], "changes": stored["changes"] + changes}
        write_json(self.path / "config.json", self.config)

    def close(self) -> None:
        self._lock.release()

    def _check_stored(self, args: Settings) -> dict[str, Any] | None:
        if not (self.path / "config.json").exists():
            if others := [
                name for name in ("checkpoints", "metrics.jsonl", "summary.json") if (self.path / name).exists()
            ]:
                raise UsageError(f"{self.path} holds {others[0]} but no config.json; give another --run-dir")
            return None
        stored = read_config(self.path)
        # A setting that the stored run did not know had, in effect, its default.
        theirs = as_json(type(args)()) | stored["settings"]
        problems = differences(learned(theirs), learned(self.config["settings"]))
        if stored["code_hash"] != self.config["code_hash"] and not args.allow_changed_code:
            problems.append(
                f"its code ({stored['algorithm']} or the package) differs; --allow-changed-code accepts that"
            )
        if problems:
            raise UsageError(*(f"{self.path} holds another run: {problem}" for problem in problems))
        return stored


def _choose(args: Settings, config: dict[str, Any], say: Callable[[str], None]) -> Path:
    if args.run_dir is not None:
        return args.run_dir.expanduser()
    words = (args.exp_name or config["algorithm"], args.env_id, str(args.seed))
    name = "__".join(re.sub(r"[^\w.-]+", "-", word).strip(".-")[:40] for word in words)
    if args.smoke_test or args.sampler_only:
        return Path("runs", f"{name}__test-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")

    settings = json.dumps(learned(config["settings"]), sort_keys=True)
    prefix = f"{name}__{hashlib.sha256(settings.encode()).hexdigest()[:8]}-"
    folder = Path("runs", prefix + config["code_hash"][:6])
    if not folder.exists():
        others = sorted(Path("runs").glob(f"{prefix}*"), key=lambda other: other.stat().st_mtime)
        if others and args.allow_changed_code:
            return others[-1]
        if unfinished := [other for other in others if read_summary(other).get("status") not in FINISHED]:
            say(
                f"The code has changed, so this is a new run. --allow-changed-code --run-dir {unfinished[-1]} "
                "resumes the old one"
            )
    return folder
