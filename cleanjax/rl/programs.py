"""How functions become compiled programs: at full precision, and once for all runs of a process."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial, wraps
from types import MethodType
from typing import Any

import jax

from cleanjax.limits import mappings_run_low

MOST_KEPT = 128
_kept: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.Lock()


def full_precision[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Left alone, a TPU multiplies float32 in bfloat16, and a recent GPU in TF32. The user's own choice is kept."""

    @wraps(function)
    def precise(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.default_matmul_precision(product_precision()):
            return function(*args, **kwargs)

    return precise


def product_precision() -> str:
    return jax.config.values["jax_default_matmul_precision"] or "highest"


def reusing(transform: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit` or `jax.pmap`, which gives a later run the program of an earlier one that computed the same.

    Only cleanjax's own functions are reused. Anybody else's may read a variable that has changed since.
    """

    def transformed(function: Callable[..., Any], **options: Any) -> Any:
        try:
            key = transform, _identity((function, *options.items())), product_precision()
        except LookupError:
            return transform(function, **options)
        with _lock:
            _kept[key] = _kept.pop(key, None) or transform(function, **options)
            if len(_kept) > MOST_KEPT:
                _kept.popitem(last=False)
            return _kept[key]

    return transformed


def make_room() -> None:
    """Unloads the process's compiled programs if they are many. Any that is called again is loaded again.

    On a CPU each one holds dozens of memory mappings, JAX keeps it loaded, and XLA crashes when no mapping is left.
    """
    if mappings_run_low():
        jax.clear_caches()


def _identity(item: Any) -> Hashable:
    """An object that is bound into a program lists in `traced` what the program depends on."""
    if isinstance(item, tuple | list):
        return tuple(map(_identity, item))
    if isinstance(item, partial):
        return _identity((item.func, item.args, *item.keywords.items()))
    if isinstance(item, MethodType):
        return _identity((item.__func__, item.__self__))
    if not isinstance(item, type) and hasattr(item, "traced"):
        return _identity((type(item), item.traced))
    if callable(item):
        module, name = getattr(item, "__module__", None) or "", getattr(item, "__qualname__", "<")
        if not module.startswith("cleanjax.") or "<" in name:
            raise LookupError(name)
    return item
