"""Defaults as data. `families.toml` holds what the algorithms share; each algorithm has a file of its own.

An algorithm's `[all]` is overridden by `[families.NAME]`. A preset's `settings` override both, and are
overridden by the preset's own `families.NAME`. A preset with a `families` table is for those alone.
"""

import tomllib
from importlib.resources import files
from typing import Any

from cleanjax.errors import UsageError

ALGORITHMS = ("ppo", "impala", "appo")


def read(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__name__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))


def named(algorithm: str) -> dict[str, Any]:
    """The algorithm's presets, each on top of any shared one of its name."""
    shared = read("families")["presets"]
    return {name: _overlay(shared.get(name, {}), own) for name, own in read(algorithm)["presets"].items()}


def defaults(
    algorithm: str, family: str, preset: str | None = None, edits: dict[str, Any] | None = None
) -> dict[str, Any]:
    """`edits` are a script's own defaults for shared flags. They beat the family's, and lose to a preset."""
    shared, own = read("families"), read(algorithm)
    layers = [own["all"], shared["families"].get(family, {}), own["families"].get(family, {}), edits or {}]
    if preset is not None:
        chosen = _preset(named(algorithm), preset.lower().replace("_", "-"))
        if family not in chosen.get("families", [family]):
            suited = " and ".join(chosen["families"])
            raise UsageError(f"--preset {preset} is for {suited} environments, and this one is {family}")
        layers += [chosen.get("settings", {}), chosen.get("families", {}).get(family, {})]
    return merge(*({key: _python(value) for key, value in layer.items()} for layer in layers))


def merge(*layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers win, but `env_kwargs` add up."""
    merged = {key: value for layer in layers for key, value in layer.items()}
    return merged | {"env_kwargs": {k: v for layer in layers for k, v in layer.get("env_kwargs", {}).items()}}


def _overlay(base: Any, changes: Any) -> Any:
    if not isinstance(base, dict):
        return changes
    return base | {key: _overlay(base.get(key), value) for key, value in changes.items()}


def _preset(presets: dict[str, Any], name: str) -> dict[str, Any]:
    if name in presets:
        return presets[name]
    owners = [algorithm for algorithm in ALGORITHMS if name in read(algorithm)["presets"]]
    elsewhere = f" (it belongs to {' and '.join(owners)})" if owners else ""
    raise UsageError(f"--preset {name} is not one of this script's{elsewhere}: {', '.join(presets)}")


def _python(value: Any) -> Any:
    """TOML has no None, no tuples and no numbers as keys."""
    if isinstance(value, dict):
        return {int(key) if key.isdigit() else key: item for key, item in value.items()}
    return tuple(value) if isinstance(value, list) else None if value == "None" else value
