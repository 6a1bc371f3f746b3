"""Which code a command runs, found without running or importing it."""

import ast
import re
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

from cleanjax.provenance import PACKAGE, code_hash

SCRIPT_SUFFIXES = (".py", ".sh")
USER_ENV_ID = re.compile(r"(?:--env[-_]id=)?([\w.]+):[\w./-]+")


def entry_points(command: Sequence[str]) -> tuple[str, ...]:
    """The scripts and modules that a command names."""
    names = [command[0]] if "/" in command[0] and not is_python(command[0]) else []
    for before, word in pairwise(command):
        if before == "-m" or (word.endswith(SCRIPT_SUFFIXES) and not word.startswith("-")):
            names.append(word)
        elif env_id := USER_ENV_ID.fullmatch(word):
            names.append(env_id[1])
    return tuple(names)


def is_python(program: str) -> bool:
    return Path(program).name.startswith("python")


def fingerprint(entries: Sequence[str]) -> str:
    """A digest of cleanjax, these scripts and modules, and whatever they import from beside them."""
    files: dict[Path, None] = {}
    for entry in entries:
        if Path(entry).is_file():
            collect(Path(entry), Path(entry).parent, files)
            continue
        for root in (Path(), *map(Path, sys.path)):
            if found := [*module_files(root, entry), *module_files(root, f"{entry}.__main__")]:
                for path in found:
                    collect(path, root, files)
                break
    return code_hash(files)


def collect(path: Path, root: Path, files: dict[Path, None]) -> None:
    path = path.resolve()
    if path in files or path.is_relative_to(PACKAGE.resolve()):
        return
    files[path] = None
    # An installed library's imports would lead through everything else that is installed.
    if path.suffix == ".py" and root.name not in ("site-packages", "dist-packages"):
        for level, module in imports(path.read_bytes()):
            for imported in module_files(path.parents[level - 1] if level else root, module):
                collect(imported, root, files)


def module_files(root: Path, module: str) -> Iterator[Path]:
    """The files under `root` that importing `module` runs."""
    for part in filter(str.isidentifier, module.split(".")):
        root /= part
        yield from filter(Path.is_file, (root / "__init__.py", root.with_suffix(".py")))


@cache
def imports(source: bytes) -> list[tuple[int, str]]:
    """Each import's number of leading dots, and its module."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # The run itself reports this, in its log.
        return []
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            found += [(node.level, f"{node.module or ''}.{alias.name}") for alias in node.names]
    return found
