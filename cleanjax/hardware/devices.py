"""The platform, its tuning, and the devices behind the ids."""

import bisect
import ctypes
import os
import platform
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cleanjax.config.settings import Settings, flag
from cleanjax.errors import UsageError
from cleanjax.networks.encoders import Arithmetic
from cleanjax.rl.normalisers import LEARNERS

MOST_VIRTUAL_DEVICES = 64
XLA_FLAGS = {
    "--xla_cpu_prefer_vector_width": "512",
    # Without it a GPU may choose other kernels in another process, and the same seed gives other bits.
    "--xla_gpu_deterministic_ops": "true",
}
# glibc's M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_MAX and M_ARENA_MAX. A thread's own arena would map large blocks.
MALLOC_SETTINGS = {-1: 1 << 30, -2: 1 << 26, -4: 0, -8: 1}


def tune() -> None:
    """Call it before JAX first uses a device. Whatever the user has set is kept."""
    own = os.environ.get("XLA_FLAGS", "")
    added = [f"{name}={value}" for name, value in XLA_FLAGS.items() if name not in own]
    os.environ["XLA_FLAGS"] = " ".join([own, *added]).strip()
    if not jax.config.values["jax_compilation_cache_dir"]:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cleanjax"
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # Otherwise the CPU runs one computation at a time, and actors queue behind the learner.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if platform.libc_ver()[0] == "glibc":
        # Otherwise XLA's large temporaries are mapped, and faulted in, afresh on every call.
        for parameter, value in MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(parameter, value)


def prepare(args: Settings) -> None:
    tune()
    if args.platform != "auto":
        jax.config.update("jax_platforms", "cuda" if args.platform == "gpu" else args.platform)
    if (needed := devices_needed(args)) > 1:
        # It is too late only if this process has already used JAX; `check` then says what is missing.
        with suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", min(needed, MOST_VIRTUAL_DEVICES))


def devices_needed(args: Settings) -> int:
    return max((0, *args.actor_device_ids, *args.learner_device_ids)) + 1


def check(args: Settings) -> None:
    try:
        available = jax.local_devices()
    except (RuntimeError, AssertionError) as error:
        raise UsageError(f"--platform {args.platform}: JAX finds no such device here. {error}".strip()) from None
    kind = available[0].platform
    if args.platform not in ("auto", kind):
        raise UsageError(f"--platform {args.platform}: JAX is running on {kind}")
    problems = [
        f"{flag(name)}: there is no device {index}; this process has {kind} ids 0 to {len(available) - 1}"
        for name in ("actor_device_ids", "learner_device_ids")
        for index in getattr(args, name)
        if index >= len(available)
    ]
    if problems:
        raise UsageError(*problems)


def accelerated() -> bool:
    return jax.default_backend() != "cpu"


def arithmetic(precision: str) -> Arithmetic:
    """bfloat16 wherever the hardware multiplies in it."""
    cpu_info = Path("/proc/cpuinfo")
    native = accelerated() or (cpu_info.exists() and "avx512_bf16" in cpu_info.read_text())
    half = native if precision == "auto" else precision == "bfloat16"
    return Arithmetic(jnp.bfloat16 if half else jnp.float32, patches=not accelerated())


def free_memory(args: Settings) -> int:
    """The bytes that this process's rollouts may take."""
    if not accelerated():
        return psutil.virtual_memory().available
    used = local_devices(sorted({*args.actor_device_ids, *args.learner_device_ids}))
    return sum((device.memory_stats() or {}).get("bytes_limit", 2**62) for device in used)


def spare_core(index: int) -> int | None:
    """The `index`-th core after the one that the main thread is on; None where threads cannot be pinned."""
    if sys.platform != "linux":
        return None
    cores = sorted(os.sched_getaffinity(0))
    return cores[(bisect.bisect(cores, psutil.Process().cpu_num()) + index) % len(cores)]


def local_devices(ids: Sequence[int]) -> list[Any]:
    """This process's devices with these ids."""
    return [jax.local_devices()[index] for index in ids]


def global_devices(ids: Sequence[int]) -> list[Any]:
    """Every process's devices with these local ids. `pmap` needs them all, or it skips the other hosts."""
    return [jax.local_devices(process)[index] for process in range(jax.process_count()) for index in ids]


def learner_sharding(ids: Sequence[int], replicated: bool) -> NamedSharding:
    """How `pmap` lays out an argument on this process's learners, for an axis of None or of 0."""
    mesh = Mesh(np.array(local_devices(ids)), (LEARNERS,))
    return NamedSharding(mesh, PartitionSpec() if replicated else PartitionSpec(LEARNERS))


def summary(args: Settings) -> str:
    virtual = not accelerated() and devices_needed(args) > 1
    kind = "virtual CPU devices (no accelerator in use)" if virtual else jax.local_devices()[0].device_kind
    hosts = f" in each of {jax.process_count()} processes" if jax.process_count() > 1 else ""
    return (
        f"Devices: {kind}; actors on {list(args.actor_device_ids)}, learners on {list(args.learner_device_ids)}{hosts}"
    )
