"""Whether a run can fit in memory, estimated before anything large is made."""

from collections.abc import Iterator

from cleanjax.config.settings import flag
from cleanjax.envs.batch import EnvSpec
from cleanjax.envs.catalogue import bytes_per_env
from cleanjax.hardware import devices
from cleanjax.hardware.chunking import widest_layer
from cleanjax.hardware.layout import Layout
from cleanjax.limits import available_memory
from cleanjax.networks.agent import Agent

# The actors' buffer, the rollout that waits, and the one that is learned from.
ROLLOUT_COPIES = 3
# From this many on, it is worth a second to measure what the environments themselves take.
MANY_ENVS = 512


def problems(layout: Layout, env: EnvSpec, agent: Agent) -> list[str]:
    """The first thing that does not fit, if any."""
    for what, needed, free, flags in _demands(layout, env, agent):
        if needed > free:
            return [f"{what} need {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free; lower {flags}"]
    return []


def _demands(layout: Layout, env: EnvSpec, agent: Agent) -> Iterator[tuple[str, int, int, str]]:
    """What takes memory, its bytes, the bytes that are free for it, and the flags that make it smaller."""
    args, spaces, free = layout.args, agent.spaces, devices.free_memory(layout.args)
    obs_bytes = sum(part.size * (1 if part.dtype in ("uint8", "bool") else 4) for part in spaces.observation)
    step_bytes = obs_bytes + 4 * (sum(spaces.choices) + 3 * spaces.continuous_size + 8)
    column_bytes = step_bytes * (args.num_steps + 1) + 4 * agent.carry_size * args.stored_carries
    rollouts = ROLLOUT_COPIES * column_bytes * layout.columns // layout.processes
    yield f"rollouts of {layout.columns} x {args.num_steps} steps", rollouts, free, "--num-envs or --num-steps"

    if args.learns_sequences:
        # No chunk is smaller than one sequence, whose widest layer is kept for the gradient.
        cut_by = "bptt_length" if args.bptt_length and not args.learns_whole_rollouts else "num_steps"
        length = getattr(args, cut_by)
        kept = 4 * length * widest_layer(args, spaces, agent.carry_size)
        yield f"gradients over {length} steps", kept, free - rollouts, flag(cut_by)

    envs = args.num_envs // layout.processes
    if env.on_device:
        states = ROLLOUT_COPIES * envs * bytes_per_env(env)
        yield f"{envs} environments of {env.env_id}", states, free - rollouts, "--num-envs"
    elif env.backend == "envpool" and envs >= MANY_ENVS:
        on_host = available_memory() if devices.accelerated() else free - rollouts
        yield f"{envs} environments of {env.env_id}", envs * bytes_per_env(env), on_host, "--num-envs"
