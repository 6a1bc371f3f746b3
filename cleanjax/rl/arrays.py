"""Trees of arrays as flat dictionaries, whose names a checkpoint stores."""

import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from cleanjax.errors import UsageError


def named(tree: Any) -> dict[str, Any]:
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def named_arrays(tree: Any) -> dict[str, np.ndarray]:
    return {name: np.asarray(leaf) for name, leaf in named(tree).items()}


def fill(template: Any, arrays: Mapping[str, Any]) -> Any:
    """The inverse of `named_arrays`. Where the template has a Python number, so has the result."""

    def stored(path: jax.tree_util.KeyPath, leaf: Any) -> Any:
        name = _name(path)
        if name not in arrays:
            raise UsageError(f"the checkpoint has no {name}: its network, normalisers or optimiser differ")
        if arrays[name].shape != np.shape(leaf):
            raise UsageError(f"the checkpoint's {name} has shape {arrays[name].shape}, not {np.shape(leaf)}")
        return arrays[name].item() if np.isscalar(leaf) else arrays[name]

    return jax.tree.map_with_path(stored, template)


def params_sha256(params: Any) -> str:
    digest = hashlib.sha256()
    for _, array in sorted(named_arrays(params).items()):
        digest.update(array.tobytes())
    return digest.hexdigest()


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".").replace("/", ".")
