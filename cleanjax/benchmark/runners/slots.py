"""How runs share one machine: each slot has its cores and its GPU."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from cleanjax.benchmark.plan.options import SweepOptions
from cleanjax.errors import UsageError

GPU_MEMORY_IN_USE = 0.8  # The rest is for each process's CUDA context.
CAN_PIN = hasattr(os, "sched_setaffinity")


@dataclass(frozen=True)
class Slot:
    cores: list[int] = field(default_factory=list)
    env_vars: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def pinned(self) -> Iterator[None]:
        """A child started here inherits the cores, before it can start any thread."""
        if not self.cores:
            yield
            return
        everywhere = os.sched_getaffinity(0)
        os.sched_setaffinity(0, self.cores)
        try:
            yield
        finally:
            os.sched_setaffinity(0, everywhere)


def gpus_to_fill(options: SweepOptions) -> list[str]:
    if options.experiments_per_gpu < 1:
        return []
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return [str(gpu) for gpu in range(1 if options.num_gpus is None else options.num_gpus)]
    visible = os.environ["CUDA_VISIBLE_DEVICES"].replace(",", " ").split()
    if (options.num_gpus or 0) > len(visible):
        raise UsageError(f"--num-gpus is {options.num_gpus}, but CUDA_VISIBLE_DEVICES has {len(visible)}")
    return visible[: options.num_gpus]


def make_slots(options: SweepOptions, runs: int) -> list[Slot]:
    gpus = gpus_to_fill(options)
    limits = [limit for limit in (options.max_parallel, len(gpus) * options.experiments_per_gpu) if limit]
    count = min(runs, min(limits, default=1))
    cores = sorted(os.sched_getaffinity(0)) if options.share_cores and CAN_PIN and count > 1 else []

    # JAX takes most of a GPU's memory at start-up, unless told otherwise.
    memory = {}
    if gpus and options.experiments_per_gpu > 1:
        memory = {"XLA_PYTHON_CLIENT_MEM_FRACTION": f"{GPU_MEMORY_IN_USE / options.experiments_per_gpu:.3g}"}
    elif not gpus and count > 1:
        memory = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    if {"XLA_CLIENT_MEM_FRACTION", *memory} & os.environ.keys():
        memory = {}

    slots = []
    for index in range(count):
        first, end = (len(cores) * bound // count for bound in (index, index + 1))
        gpu = {"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {}
        slots.append(Slot(cores[first : max(end, first + 1)], memory | gpu))
    return slots
