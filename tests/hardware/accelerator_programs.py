"""Trains briefly on an accelerator's code path, then builds every program that ran for H100s and for a TPU.

Run as `python accelerator_programs.py MODULE FLAG...`, with a script's module. It prints the programs as JSON.
The training is on four virtual CPU devices, and no accelerator is needed.
"""

import importlib
import json
import re
import sys
import tempfile
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

JIT, PMAP = jax.jit, jax.pmap
# An H100's published figures, as XLA's GpuTargetConfigProto.
H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048 core_count: 132 fpus_per_core: 128
  shared_memory_per_block: 49152 shared_memory_per_core: 233472 shared_memory_per_block_optin: 232448
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536 clock_rate_ghz: 1.98
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84942979072
  cuda_compute_capability { major: 9 }
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 } device_description_str: "NVIDIA H100"
"""
calls = {}


@dataclass
class Call:
    """Of a function that the trainer gave to `jax.jit` or `jax.pmap`, with shapes in place of its arrays."""

    transform: object
    function: object
    options: dict
    arguments: tuple
    device_ids: list

    @property
    def name(self):
        function = self.function
        while isinstance(function, partial):
            function = function.func
        return function.__name__

    def lowered_for_gpus(self, gpus):
        devices = [gpus[index] for index in self.device_ids]
        if self.transform is PMAP:
            return PMAP(self.function, **self.options | {"devices": devices}).lower(*self.arguments)
        sharding = NamedSharding(Mesh(np.array(devices), ("gpu",)), PartitionSpec())
        return JIT(self.function, **self.options, in_shardings=sharding, out_shardings=sharding).lower(*self.arguments)

    def text_for_a_tpu(self):
        program = self.transform(self.function, **self.options)
        export = jax.export.export(JIT(program) if self.transform is PMAP else program, platforms=["tpu"])
        return export(*self.arguments).mlir_module()


class Recording:
    """Stands in for `jax.jit` or `jax.pmap` of a function, and notes each kind of call."""

    def __init__(self, transform, function, **options):
        self._parts, self._program = (transform, function, options), transform(function, **options)

    def __getattr__(self, name):
        return getattr(self._program, name)

    def __call__(self, *arguments, **keywords):
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((arguments, keywords))):
            return self._program(*arguments, **keywords)
        assert not keywords, "only positional arguments are recorded"
        shapes = jax.tree.map(shape_of, arguments)
        result = self._program(*arguments)
        outputs = [leaf for leaf in jax.tree.leaves(result) if not isinstance(leaf, jax.core.Tracer)]
        if outputs:
            ids = [device.id for device in self._parts[2].get("devices") or outputs[0].devices()]
            kinds = [leaf if isinstance(leaf, jax.ShapeDtypeStruct) else type(leaf) for leaf in jax.tree.leaves(shapes)]
            calls[self, *ids, *kinds] = Call(*self._parts, shapes, ids)
        return result


def shape_of(leaf):
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) if isinstance(leaf, jax.Array | np.ndarray) else leaf


def products(text):
    """The operands' type and the precision of each matrix product and convolution, as in "f32 HIGHEST"."""
    found = []
    for line in re.findall(r"stablehlo\.(?:dot_general|convolution)\b.*", text):
        operands = re.findall(r"(b?f\d+)>", line.rpartition(" : (")[2].partition("->")[0])
        precision = "HIGHEST" if line.count("HIGHEST") == 2 else "lower"
        found += [f"{dtype} {precision}" for dtype in operands]
    return sorted(set(found))


def build(call, gpus):
    report = {"name": call.name, "pmap": call.transform is PMAP, "devices": call.device_ids}
    try:
        lowered = call.lowered_for_gpus(gpus)
        text = lowered.as_text()
        return report | {
            "gpu_products": products(text),
            "tpu_products": products(call.text_for_a_tpu()),
            "sums_across_devices": "all-reduce" in lowered.compile().as_text(),
            "convolves": "stablehlo.convolution" in text,
        }
    except Exception as error:
        return report | {"error": f"{type(error).__name__}: {error}"}


def main(module, *flags):
    jax.config.update("jax_num_cpu_devices", 4)
    # Before cleanjax is imported, so that its decorators are seen too.
    jax.jit, jax.pmap = partial(Recording, JIT), partial(Recording, PMAP)
    from cleanjax.hardware import compile_cache, devices

    devices.accelerated = lambda: True
    with tempfile.TemporaryDirectory() as folder:
        importlib.import_module(module).main([*flags, "--smoke-test", "--run-dir", folder])
    recorded = list(calls.values())

    compile_cache.switch_off()
    gpus = topologies.get_topology_desc("h100s", platform="cuda", target_config=H100, topology="1x1x4").devices
    print(json.dumps([build(call, gpus) for call in recorded]))


if __name__ == "__main__":
    main(*sys.argv[1:])
