"""What a command says: its flags, and the code that it runs, found without running or importing it."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import dropwhile, pairwise
from pathlib import Path

from cleanjax.presets import SCRIPTS
from cleanjax.provenance import PACKAGE, code_hash, source_files

ALGORITHMS = {script: algorithm for algorithm, script in SCRIPTS.items()}
USER_ENV_ID = re.compile(r"(?:--env[-_]id=)?([\w.]+):[\w./-]+")
PRESETS = PACKAGE / "presets"

EntryPoints = tuple[Path | str, ...]
"""Files, and the names of modules."""


def flags_of(command: Sequence[str]) -> dict[str, str]:
    """`--some-name a b` as `{"some_name": "a b"}`. The words before the first flag are the `program`."""
    words: dict[str, list[str]] = {"program": []}
    name = "program"
    for word in command:
        if word.startswith("--") and word != "--":
            name, equals, value = word[2:].partition("=")
            name = name.replace("-", "_")
            words[name] = [value] if equals else []
        else:
            words[name].append(word)
    return {name: " ".join(value) if value else "True" for name, value in words.items()}


def is_distributed(command: Sequence[str]) -> bool:
    return flags_of(command).get("distributed", "false").lower() != "false"


def is_python(program: str) -> bool:
    return Path(program).name.startswith("python")


def entry_points(command: Sequence[str]) -> EntryPoints:
    """The scripts, modules and presets that a command names. `cleanjax ppo` names PPO's script."""
    entries: list[Path | str] = []
    for before, word in pairwise(["", *command]):
        if Path(word).name == "cleanjax":
            continue
        if Path(before).name == "cleanjax" and word in SCRIPTS:
            entries.append(f"cleanjax.{SCRIPTS[word]}")
        elif before == "-m":
            entries.append(word)
        elif word.endswith((".py", ".sh")) and not word.startswith("-"):
            entries.append(Path(word))
        elif env_id := USER_ENV_ID.fullmatch(word):
            entries.append(env_id[1])
    if "/" in command[0] and not is_python(command[0]) and Path(command[0]).name != "cleanjax":
        entries.insert(0, Path(command[0]))
    if (preset := flags_of(command).get("preset", "")).endswith(".toml"):
        entries.append(Path(preset).expanduser())
    return tuple(entries)


def program_name(command: Sequence[str]) -> str:
    """The name of the first script or module, or else of the program."""
    entries = (entry for entry in entry_points(command) if not str(entry).endswith(".toml"))
    return Path(next(entries, command[0])).name.removesuffix(".py").removesuffix(".sh").rpartition(".")[2]


def split_training_command(command: Sequence[str]) -> tuple[str, list[str]] | None:
    """The algorithm and its flags, if the command starts one of cleanjax's scripts with no wrapper around it."""
    words = list(command)
    if is_python(words[0]):
        words = list(dropwhile(lambda word: word.startswith("-"), words[1:]))
    match words:
        case [program, algorithm, *flags] if Path(program).name == "cleanjax" and algorithm in SCRIPTS:
            return algorithm, flags
        case [program, *flags]:
            for algorithm, script in SCRIPTS.items():
                by_path = Path(program).name == f"{script}.py" and Path(program).resolve().parent == PACKAGE
                if by_path or program == f"cleanjax.{script}":
                    return algorithm, flags
    return None


def algorithm_of(command: Sequence[str]) -> str | None:
    training = split_training_command(command)
    return training[0] if training else None


def python_path(env_vars: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(filter(None, env_vars.get("PYTHONPATH", "").split(os.pathsep)))


def hash_of(entries: EntryPoints, import_from: Sequence[str] = ()) -> str:
    """The code hash of these entry points, for a run that finds modules in `import_from` first."""
    files = source_files(entries, import_from)
    # A sweep knows a run by its command, in which an edited default does not show.
    if PRESETS / "__init__.py" in files:
        files |= set(PRESETS.glob("*.toml"))
    return code_hash(files)
