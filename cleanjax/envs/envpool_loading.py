"""Imports most of EnvPool's suites only when they are used.

Its own import loads them all, which is slow, and fails if any one lacks a system library.
"""

import importlib
import importlib.util
import os
import sys
import threading
from pathlib import Path
from types import ModuleType
from typing import Any

# EnvPool's Jumanji sets these as it loads, which would change where the caller's plots go.
SET_ON_IMPORT = ("MPLBACKEND", "MPLCONFIGDIR")

_loading = threading.Lock()
failures: dict[str, ImportError] = {}
"""The suites whose tasks are unknown, because even their names need the library that is missing."""


def load() -> Any:
    """The `envpool` module, with every task registered that can be."""
    with _loading:
        if "envpool" not in sys.modules:
            _register_tasks()
        return importlib.import_module("envpool")


def load_for(task: str) -> Any:
    """The `envpool` module, with the suite that has `task` imported too."""
    envpool = load()
    package = envpool.registration.registry.specs[task][0]
    with _loading:
        if package == "envpool.jumanji":
            # Matplotlib reads those variables only once, so it must do so before they are set.
            importlib.import_module("matplotlib")
        unset = [name for name in SET_ON_IMPORT if name not in os.environ]
        try:
            importlib.import_module(package)
        finally:
            for name in unset:
                os.environ.pop(name, None)
    return envpool


def _register_tasks() -> None:
    # `envpool.entry` is the list of imports that is done here instead.
    sys.modules["envpool.entry"] = ModuleType("envpool.entry")
    root = Path(importlib.import_module("envpool").__path__[0])
    for path in sorted([*root.glob("*/registration.py"), *root.glob("*/*/registration.py")]):
        suite = ".".join(path.parent.relative_to(root.parent).parts)
        # Most of these files only list names, and so can run without their package.
        spec = importlib.util.spec_from_file_location(f"{suite}.registration", path)
        assert spec and spec.loader
        try:
            spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
            sys.modules[spec.name] = module
        except ImportError as error:
            failures[suite] = error


def remedy(error: ImportError) -> str:
    return f"{error}; on Debian or Ubuntu: apt install libegl1 libopengl0"
