"""Which code made a result: some files and all that they import, found without running any of it."""

import ast
import hashlib
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
# As in gymnasium.register(entry_point="package.module:Class").
ENTRY_POINT = re.compile(r"([A-Za-z_][\w.]*):[A-Za-z_][\w./-]*")

Import = tuple[int, str]
"""The number of leading dots, and the module."""


def code_hash(files: Iterable[Path]) -> str:
    """A digest of these files' contents, wherever they lie."""
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(path.read_bytes()).digest() for path in files))).hexdigest()


def source_files(entries: Iterable[Path | str], import_from: Sequence[str] = ()) -> set[Path]:
    """These files and modules, and all that they import from cleanjax or from outside the installed libraries."""
    everywhere = [root for entry in ("", *import_from, *sys.path) if (root := Path(entry).resolve()) != PACKAGE]
    editable = [root for root in everywhere if not _is_library(root)]
    waiting: list[Path] = []
    for entry in entries:
        if isinstance(entry, Path):
            waiting.append(entry)
            editable.insert(0, entry.resolve().parent)
        else:
            waiting += _module_files(f"{entry}.__main__", everywhere)
    editable = [root for root in editable if not root.is_relative_to(PACKAGE)]

    found: set[Path] = set()
    modules: dict[tuple[str, Path | None], list[Path]] = {}
    while waiting:
        if (path := waiting.pop().resolve()) in found or not path.is_file():
            continue
        found.add(path)
        # A library's imports would lead through everything else that is installed.
        if path.suffix == ".py" and (in_package(path) or not _is_library(path)):
            for level, module in _imports(path.read_bytes(), not in_package(path)):
                parent = path.parents[min(level, len(path.parents)) - 1] if level else None
                if (module, parent) not in modules:
                    modules[module, parent] = _module_files(module, [parent] if parent else editable)
                    waiting += modules[module, parent]
    return found


def in_package(path: Path) -> bool:
    return path.is_relative_to(PACKAGE)


def is_own(path: Path) -> bool:
    """Whether it is the user's: neither cleanjax's nor an installed library's."""
    return not in_package(path) and not _is_library(path)


def _is_library(path: Path) -> bool:
    return path.is_relative_to(STANDARD_LIBRARY) or bool({"site-packages", "dist-packages"} & set(path.parts))


def _module_files(module: str, roots: Sequence[Path]) -> list[Path]:
    """The files that importing `module` runs, from the first root that has any."""
    parts = [part for part in module.split(".") if part.isidentifier()]
    for root in [PACKAGE.parent] if parts[:1] == [PACKAGE.name] else roots:
        if files := list(_files_along(root, parts)):
            return files
    return []


def _files_along(folder: Path, parts: Sequence[str]) -> Iterator[Path]:
    for part in parts:
        folder /= part
        yield from filter(Path.is_file, (folder / "__init__.py", folder.with_suffix(".py")))
        if not folder.is_dir():
            return


@lru_cache(maxsize=1024)
def _imports(source: bytes, by_name_too: bool) -> list[Import]:
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError:  # Running it reports this.
        return []
    found: list[Import] = []
    # These imports never run.
    tree.body = [each for each in tree.body if getattr(getattr(each, "test", None), "id", "") != "TYPE_CHECKING"]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            found += [(node.level, f"{node.module or ''}.{alias.name}") for alias in node.names]
        elif by_name_too and (module := _module_in_text(node)):
            found.append((0, module))
    # The package imports its trainer only when that is first used.
    calls_trainer = by_name_too and {(0, "cleanjax"), (0, "cleanjax.train")} & set(found)
    return [*found, (0, "cleanjax.api")] if calls_trainer else found


def _module_in_text(node: ast.AST) -> str | None:
    match node:
        case ast.Constant(str(text)) if entry_point := ENTRY_POINT.fullmatch(text):
            return entry_point[1]
        case ast.Call(ast.Name("import_module") | ast.Attribute(attr="import_module"), [ast.Constant(str(name)), *_]):
            return name
    return None
