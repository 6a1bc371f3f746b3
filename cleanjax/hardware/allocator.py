"""glibc's allocator, set for a learner on the CPU."""

import ctypes
import os
import platform
from collections.abc import Mapping
from functools import cache

# M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_MAX and M_ARENA_MAX. A thread's own arena would map large blocks.
MALLOC_SETTINGS = {-1: 1 << 30, -2: 1 << 26, -4: 0, -8: 1}
# The user's names for what each of those would override, as MALLOC_NAME or as the tunable glibc.malloc.name.
USERS_NAMES = {
    -1: ("trim_threshold",),
    -2: ("top_pad",),
    -4: ("mmap_max", "mmap_threshold"),
    -8: ("arena_max", "arena_test"),
}


@cache
def keep_freed_memory() -> None:
    """Otherwise XLA's large temporaries are mapped, and faulted in, afresh on every call.

    A thread keeps its arena, so this does most before XLA starts its threads.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    process, glibc = ctypes.CDLL(None), ctypes.CDLL("libc.so.6")
    if ctypes.cast(process.malloc, ctypes.c_void_p).value != ctypes.cast(glibc.malloc, ctypes.c_void_p).value:
        return  # Another allocator is preloaded.
    for parameter, value in MALLOC_SETTINGS.items():
        if not any(_is_set(name, os.environ) for name in USERS_NAMES[parameter]):
            glibc.mallopt(parameter, value)


def _is_set(name: str, environ: Mapping[str, str]) -> bool:
    variable = f"MALLOC_{name.upper()}"
    tunables = environ.get("GLIBC_TUNABLES", "")
    return variable in environ or f"{variable}_" in environ or f"glibc.malloc.{name}=" in tunables
