"""Defaults as data. `families.toml` holds what the algorithms share; each algorithm has a file of its own.

An algorithm's `[all]` is overridden by `[families.NAME]`. A preset's `settings` override both, and are
overridden by the preset's own `families.NAME`. A built-in preset with a `families` table is for those alone.
"""

import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from cleanjax.errors import UsageError

SCRIPTS = {"ppo": "ppo_impala_atari", "impala": "impala_atari", "appo": "appo_atari"}
"""Each algorithm, and the module that holds it."""

Layer = dict[str, Any]


@cache
def read(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__name__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))


def named(algorithm: str) -> dict[str, Any]:
    """The algorithm's presets, each on top of any shared one of its name."""
    shared = read("families")["presets"]
    return {name: _overlay(shared.get(name, {}), own) for name, own in read(algorithm)["presets"].items()}


def suited(algorithm: str, family: str | None) -> list[str]:
    """The names of the presets that a family's environments may use. Without a family, all of them."""
    return [name for name, preset in named(algorithm).items() if _suits(preset, family)]


def family_layers(algorithm: str, families: Sequence[str]) -> list[Layer]:
    tables = read("families"), read(algorithm)
    return [read(algorithm)["all"], *(table["families"].get(family, {}) for family in families for table in tables)]


def is_file(preset: str) -> bool:
    return preset.lower().endswith(".toml") or "/" in preset


def preset_layers(algorithm: str, preset: str, family: str | None) -> list[Layer]:
    """Without a family, the part that holds for all."""
    if is_file(preset):
        chosen = _read_file(Path(preset).expanduser())
    else:
        chosen = _built_in(algorithm, preset.lower().replace("_", "-"))
        if not _suits(chosen, family):
            listed = " and ".join(chosen["families"])
            raise UsageError(f"--preset {preset} is for {listed} environments, and this one is {family}")
    return [chosen.get("settings", {}), chosen.get("families", {}).get(family, {})]


def _suits(preset: dict[str, Any], family: str | None) -> bool:
    return family is None or family in preset.get("families", [family])


def _read_file(path: Path) -> dict[str, Any]:
    """A user's file may also have its settings at the top."""
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        families = {family: dict(layer) for family, layer in content.pop("families", {}).items()}
        settings = content | content.pop("settings", {})
    except OSError as error:
        raise UsageError(f"--preset {path}: {error.strerror}") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise UsageError(f"--preset {path} is not a TOML file of settings: {error}") from None
    if unknown := families.keys() - (known := read("families")["families"].keys()):
        raise UsageError(f"--preset {path}: there is no family {unknown.pop()}; try {', '.join(known)}")
    notes = ("source", "differences", "settings")
    return {"settings": {name: value for name, value in settings.items() if name not in notes}, "families": families}


def _built_in(algorithm: str, name: str) -> dict[str, Any]:
    if name in (presets := named(algorithm)):
        return presets[name]
    owners = [algorithm for algorithm in SCRIPTS if name in read(algorithm)["presets"]]
    elsewhere = f" (it belongs to {' and '.join(owners)})" if owners else ""
    raise UsageError(f"--preset {name} is not one of this script's{elsewhere}: {', '.join(presets)}, or a .toml file")


def _overlay(base: Any, changes: Any) -> Any:
    if not isinstance(base, dict):
        return changes
    return base | {key: _overlay(base.get(key), value) for key, value in changes.items()}
