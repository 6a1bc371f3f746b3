"""How much of a batch a device works on at once, and who loops over the pieces."""

from typing import NamedTuple

from cleanjax.hardware import devices
from cleanjax.hardware.layout import Layout
from cleanjax.limits import usable_cores
from cleanjax.networks.agent import Agent
from cleanjax.networks.encoders import is_narrow_grid
from cleanjax.networks.settings import NetworkSettings
from cleanjax.rl.spaces import Spaces

# A chunk's widest layer, in numbers. On a CPU that much stays in the cache.
CPU_CHUNK_NUMBERS = 2_000_000
# The numbers that a recurrent step keeps for its gradient, for each number of its carry.
KEPT_PER_CARRY = 10
# Each thread keeps a gradient of its own.
MOST_THREADS = 8
# On a shared accelerator, larger chunks keep the actors waiting and smaller ones starve it.
SHARED_CHUNK_SAMPLES = 512
OWN_CHUNK_SAMPLES = 2048


class ChunkPlan(NamedTuple):
    samples: int
    scanned: bool
    """Whether a whole epoch is one `lax.scan`. On a CPU, convolutions are many times slower inside one."""
    threads: int = 1
    """The chunks that run side by side. Cores gain more from a chunk each than from sharing one."""


def widest_layer(settings: NetworkSettings, spaces: Spaces, carry_size: int) -> int:
    """In numbers, for one sample."""
    widths = [*settings.hiddens, KEPT_PER_CARRY * carry_size, *(part.size for part in spaces.observation)]
    if settings.network == "resnet":
        widths += [part.image_shape[0] * part.image_shape[1] * settings.channels[0] for part in spaces.images]
    return max(widths)


def chunk_samples(settings: NetworkSettings, spaces: Spaces, carry_size: int) -> int:
    """For a device that nothing else waits for."""
    if devices.accelerated():
        return OWN_CHUNK_SAMPLES if spaces.images else 2**16
    return max(1, CPU_CHUNK_NUMBERS // widest_layer(settings, spaces, carry_size))


def plan_chunks(layout: Layout, agent: Agent, actors_wait: bool) -> ChunkPlan:
    """`actors_wait` if an actor needs a learner's device for every step of its environments."""
    network, samples = agent.settings.network, chunk_samples(agent.settings, agent.spaces, agent.carry_size)
    if devices.accelerated():
        takes_turns = bool(agent.spaces.images) and actors_wait
        return ChunkPlan(SHARED_CHUNK_SAMPLES if takes_turns else samples, scanned=not takes_turns)
    threads = min(max(1, usable_cores() // layout.learner_devices), MOST_THREADS)
    # A user's encoder may convolve anything.
    convolves = agent.own_encoder is not None or not all(
        network == "mlp" or is_narrow_grid(network, part.image_shape) for part in agent.spaces.images
    )
    # Not by the cores, which hosts may differ in: all must run the same program.
    one_chunk = layout.batch_size // (layout.learners * layout.args.num_minibatches) <= samples
    return ChunkPlan(samples, scanned=one_chunk and not convolves, threads=threads)
