"""How much of a batch a device works on at once, and who loops over the pieces."""

from typing import NamedTuple

from cleanjax.hardware import devices
from cleanjax.hardware.layout import Layout
from cleanjax.limits import usable_cores
from cleanjax.networks.actor_critic import memory_size
from cleanjax.networks.agent import Agent
from cleanjax.networks.settings import NetworkSettings
from cleanjax.rl.spaces import Spaces

# A chunk's widest layer, in numbers. On a CPU that much stays in the cache.
CPU_CHUNK_NUMBERS = 2_000_000
# The numbers that a recurrent step keeps for its gradient, for each number of memory.
KEPT_PER_MEMORY = 10
# Each lane keeps a gradient of its own.
MOST_LANES = 8
# On a shared accelerator, larger chunks keep the actors waiting and smaller ones starve it.
SHARED_CHUNK_SAMPLES = 512
OWN_CHUNK_SAMPLES = 2048


class ChunkPlan(NamedTuple):
    samples: int
    scanned: bool
    """Whether a whole epoch is one `lax.scan`. On a CPU, convolutions are many times slower inside one."""
    lanes: int = 1
    """The chunks that run side by side. Cores gain more from a chunk each than from sharing one."""


def widest_layer(settings: NetworkSettings, spaces: Spaces) -> int:
    """In numbers, for one sample."""
    widths = [*settings.hiddens, KEPT_PER_MEMORY * memory_size(settings), *(part.size for part in spaces.observation)]
    if settings.network == "resnet":
        widths += [part.image_shape[0] * part.image_shape[1] * settings.channels[0] for part in spaces.images]
    return max(widths)


def chunk_samples(settings: NetworkSettings, spaces: Spaces) -> int:
    """For a device that nothing else waits for."""
    if devices.accelerated():
        return OWN_CHUNK_SAMPLES if spaces.images else 2**16
    return max(1, CPU_CHUNK_NUMBERS // widest_layer(settings, spaces))


def plan_chunks(layout: Layout, agent: Agent) -> ChunkPlan:
    args, images = layout.args, agent.spaces.images
    samples = chunk_samples(args, agent.spaces)
    if devices.accelerated():
        shared = images and set(args.actor_device_ids) & set(args.learner_device_ids)
        return ChunkPlan(SHARED_CHUNK_SAMPLES if shared else samples, scanned=not shared)
    lanes = min(max(1, usable_cores() // len(args.learner_device_ids)), MOST_LANES)
    # A user's encoder may convolve anything.
    convolves = bool(images) or agent.own_encoder is not None
    # Not by the cores, which hosts may differ in: all must run the same program.
    one_chunk = layout.batch_size // (layout.learners * args.num_minibatches) <= samples
    return ChunkPlan(samples, scanned=one_chunk and not convolves, lanes=lanes)
