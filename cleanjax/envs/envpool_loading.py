"""Imports EnvPool one suite at a time. Its own import fails as a whole if one suite lacks a system library."""

import importlib
import os
import runpy
import sys
import threading
from contextlib import suppress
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
            unset = [name for name in SET_ON_IMPORT if name not in os.environ]
            try:
                _import_by_suite()
            finally:
                for name in unset:
                    os.environ.pop(name, None)
        return importlib.import_module("envpool")


def _import_by_suite() -> None:
    # `envpool.entry` is the list of imports that is done here instead.
    sys.modules["envpool.entry"] = ModuleType("envpool.entry")
    root = Path(importlib.import_module("envpool").__path__[0])
    for path in sorted([*root.glob("*/registration.py"), *root.glob("*/*/registration.py")]):
        suite = ".".join(path.parent.relative_to(root.parent).parts)
        try:
            importlib.import_module(f"{suite}.registration")
        except ImportError as error:
            failures[suite] = error
            # Apart from its package, the file still registers its names. Such a task then fails with the cause,
            # and Hopper-v4 does not quietly become Gymnasium's.
            with suppress(ImportError):
                runpy.run_path(str(path))
                del failures[suite]


def remedy(error: ImportError) -> str:
    return f"{error}; on Debian or Ubuntu: apt install libegl1 libopengl0"
