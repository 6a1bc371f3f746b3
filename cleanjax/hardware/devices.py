"""The devices behind the ids, and what they can do."""

import bisect
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cleanjax.config.settings import Settings, flag
from cleanjax.errors import UsageError
from cleanjax.hardware import allocator, compile_cache, platforms, xla_flags
from cleanjax.hardware.tuning import MOST_VIRTUAL_DEVICES
from cleanjax.limits import available_memory
from cleanjax.networks.encoders import Arithmetic
from cleanjax.rl.normalisers import LEARNERS


def check(args: Settings) -> list[str]:
    """Starts JAX, refuses a platform or an id that is not there, and returns notes for the user."""
    platforms.start(args.platform)
    problems = [
        f"{flag(name)}: {problem}"
        for name in ("actor_device_ids", "learner_device_ids")
        for problem in _missing(getattr(args, name), jax.process_index())
    ]
    if problems:
        raise UsageError(*problems)
    if not accelerated():
        # `prepare` has not, if it expected an accelerator that then failed to start.
        allocator.keep_freed_memory()
    _spare_tpu_subsets({*args.actor_device_ids, *args.learner_device_ids})
    return platforms.idle_accelerators()


def _spare_tpu_subsets(ids: set[int]) -> None:
    """A cached program halts a TPU's core if its devices leave out device 0 (jax-ml/jax#38004)."""
    if jax.default_backend() == "tpu" and (ids != {0} or jax.process_count() > 1):
        compile_cache.switch_off()


def _missing(ids: Sequence[int], process: int) -> list[str]:
    available = jax.local_devices(process)
    kind, highest = available[0].platform, max(ids, default=0)
    owner = "this process" if process == jax.process_index() else f"process {process}"
    remedy = ""
    if kind == "cpu" and len(available) <= highest < MOST_VIRTUAL_DEVICES:
        remedy = f". JAX makes its virtual devices once: start a new process with JAX_NUM_CPU_DEVICES={highest + 1}"
    return [
        f"there is no device {index}; {owner} has {kind} ids 0 to {len(available) - 1}{remedy}"
        for index in ids
        if not 0 <= index < len(available)
    ]


def repeatable() -> bool:
    """Whether the same layout gives the same bits. Only a GPU needs a flag for that."""
    return jax.default_backend() != "gpu" or xla_flags.deterministic()


def accelerated() -> bool:
    return jax.default_backend() != "cpu"


def arithmetic(precision: str) -> Arithmetic:
    """bfloat16 wherever the hardware multiplies in it."""
    cpu_info = Path("/proc/cpuinfo")
    native = accelerated() or (cpu_info.exists() and "avx512_bf16" in cpu_info.read_text())
    half = native if precision == "auto" else precision == "bfloat16"
    return Arithmetic(jnp.bfloat16 if half else jnp.float32, on_cpu=not accelerated())


def free_memory(args: Settings) -> int:
    """The bytes that this process's rollouts may take."""
    if not accelerated():
        return available_memory()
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
    return _devices_of(jax.process_index(), ids)


def global_devices(ids: Sequence[int]) -> list[Any]:
    """Every process's devices with these local ids. `pmap` needs them all, or it skips the other hosts."""
    return [device for process in range(jax.process_count()) for device in _devices_of(process, ids)]


def _devices_of(process: int, ids: Sequence[int]) -> list[Any]:
    if problems := _missing(ids, process):
        raise UsageError(*problems)
    return [jax.local_devices(process)[index] for index in ids]


def learner_sharding(local_learner_devices: Sequence[Any], replicated: bool) -> NamedSharding:
    """How `pmap` lays out an argument on this process's learners, for an axis of None or of 0."""
    mesh = Mesh(np.array(local_learner_devices), (LEARNERS,))
    return NamedSharding(mesh, PartitionSpec() if replicated else PartitionSpec(LEARNERS))


def summary(actor_devices: Sequence[Any], learner_devices: Sequence[Any]) -> str:
    """`learner_devices` are those of every process."""
    own = jax.local_devices()
    actors, learners = ([own.index(each) for each in used if each in own] for used in (actor_devices, learner_devices))
    virtual = not accelerated() and any((*actors, *learners))
    kind = "virtual CPU devices (no accelerator in use)" if virtual else own[0].device_kind
    hosts = f" in each of {jax.process_count()} processes" if jax.process_count() > 1 else ""
    return f"Devices: {kind}; actors on {actors}, learners on {learners}{hosts}"
