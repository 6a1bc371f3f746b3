"""How much of a minibatch a learner device works on at once, and who loops over the pieces."""

from typing import NamedTuple

from cleanjax.envs.batch import usable_cores
from cleanjax.networks.agent import Agent
from cleanjax.runtime import devices
from cleanjax.runtime.layout import Layout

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


def plan_chunks(layout: Layout, agent: Agent) -> ChunkPlan:
    args, images = layout.args, agent.spaces.images
    if devices.accelerated() and images:
        shared = bool(set(args.actor_device_ids) & set(args.learner_device_ids))
        return ChunkPlan(SHARED_CHUNK_SAMPLES if shared else OWN_CHUNK_SAMPLES, scanned=not shared)
    if devices.accelerated():
        return ChunkPlan(2**16, scanned=True)
    widths = [*args.hiddens, KEPT_PER_MEMORY * agent.memory_size, *(part.size for part in agent.spaces.observation)]
    if args.network == "resnet":
        widths += [part.image_shape[0] * part.image_shape[1] * args.channels[0] for part in images]
    samples = max(1, CPU_CHUNK_NUMBERS // max(widths))
    lanes = min(max(1, usable_cores() // len(args.learner_device_ids)), MOST_LANES)
    # A user's encoder may convolve anything.
    convolves = bool(images) or agent.own_encoder is not None
    fills_lanes = lanes > 1 and layout.batch_size // (layout.learners * args.num_minibatches) > samples
    return ChunkPlan(samples, scanned=not (convolves or fills_lanes), lanes=lanes)
