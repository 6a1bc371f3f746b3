"""The version of the folder's format, and what an older one means today."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from cleanjax.errors import UsageError

FORMAT_VERSION = 2


def check_format(version: Any, where: Path) -> None:
    if version > FORMAT_VERSION:
        raise UsageError(f"{where} has format {version}, from a newer cleanjax; this one reads up to {FORMAT_VERSION}")


def migrate_arrays(arrays: dict[str, np.ndarray], stored: int, wanted: int) -> dict[str, np.ndarray]:
    if stored < 2 <= wanted:
        # Format 1's normalisers added this to a variance whenever they used it.
        variances = [name for name in arrays if re.search(r"\.(obs|return|value)_moments\.(.*\.)?variance$", name)]
        arrays = arrays | {name: np.asarray(arrays[name] + np.float32(1e-8)) for name in variances}
    return arrays
