"""Everything that can be wrong with resolved settings, found before any compilation."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from cleanjax.config.settings import Settings, flag
from cleanjax.envs.batch import EnvSpec
from cleanjax.hardware.layout import Layout
from cleanjax.networks.encoders import smallest_image

COUNTS = """num_envs num_steps num_minibatches num_actor_threads local_num_envs async_batch_size bptt_length
    gradient_accumulation_steps recurrent_size recurrent_layers log_frequency channels hiddens update_epochs
    total_timesteps schedule_length"""
POSITIVE = """train_for_seconds stall_timeout checkpoint_every_seconds adaptive_lr_kl initial_std obs_clip
    reward_scale reward_clip adam_eps rmsprop_eps clip_coef value_clip target_kl kl_target"""
NOT_NEGATIVE = """seed learning_rate lr_schedule max_grad_norm vf_coef ent_coef ent_schedule schedule_start
    env_workers actor_device_ids learner_device_ids target_update_period kl_coef"""
RANGES: list[tuple[str, Callable[[Any], bool], str]] = [
    (COUNTS, lambda value: value >= 1, "at least 1"),
    (POSITIVE, lambda value: value > 0, "above 0"),
    (NOT_NEGATIVE, lambda value: value >= 0, "at least 0"),
    ("gamma gae_lambda vtrace_lambda", lambda value: 0 <= value <= 1, "from 0 to 1"),
    ("adam_betas rmsprop_decay", lambda value: 0 <= value < 1, "at least 0 and below 1"),
]


def value_problems(args: Settings) -> Iterator[str]:
    for names, allowed, wording in RANGES:
        for name in names.split():
            yield from (f"{flag(name)} must be {wording}, not {v}" for v in _values(args, name) if not allowed(v))
    for name in ("actor_device_ids", "learner_device_ids"):
        ids = getattr(args, name)
        if not ids or len(set(ids)) < len(ids):
            yield f"{flag(name)} needs one or more different ids, not {list(ids)}"


def account_problems(args: Settings) -> Iterator[str]:
    if args.upload_model:
        from huggingface_hub import get_token

        if get_token() is None:
            yield "--upload-model needs a Hugging Face token: run `hf auth login`, or set HF_TOKEN"


def sizes_make_sense(args: Settings) -> bool:
    """Whether sizes can be divided by one another at all."""
    counts = [value for name in COUNTS.split() for value in _values(args, name)]
    return bool(min(counts) >= 1 and args.actor_device_ids and args.learner_device_ids)


def _values(args: Settings, name: str) -> tuple[Any, ...]:
    value = getattr(args, name, None)
    if isinstance(value, dict):
        return tuple(value.values())
    return () if value is None else value if isinstance(value, tuple) else (value,)


def envs_multiple(layout: Layout) -> int:
    """What `--num-envs` must be a multiple of."""
    args = layout.args
    columns = layout.learners * (args.num_minibatches if args.learns_sequences else 1)
    return math.lcm(layout.threads * (args.async_batch_size or 1), columns // math.gcd(columns, layout.agents))


def steps_multiple(args: Settings) -> int:
    """What `--num-steps` must be a multiple of."""
    return (args.bptt_length or 1) if args.recurrent else 1 if args.learns_sequences else args.num_minibatches


def size_problems(layout: Layout) -> Iterator[str]:
    args = layout.args
    if args.local_num_envs and args.local_num_envs * layout.threads != args.num_envs:
        yield (
            f"--local-num-envs {args.local_num_envs} x {layout.threads} actor threads is "
            f"{args.local_num_envs * layout.threads}, but --num-envs is {args.num_envs}; give one of the two"
        )
    if args.num_envs % (multiple := envs_multiple(layout)):
        pools = f" x pools of {args.async_batch_size}" if args.async_batch_size else ""
        minibatches = f" x {args.num_minibatches} minibatches of sequences" if args.learns_sequences else ""
        yield (
            f"--num-envs {args.num_envs} must divide among {layout.threads} actor threads{pools}, and among "
            f"{layout.learners} learner devices{minibatches}; try {_nearest(args.num_envs, multiple)}"
        )
    if args.num_steps % (multiple := steps_multiple(args)):
        divisor = "--bptt-length" if args.recurrent else "--num-minibatches"
        yield (
            f"--num-steps {args.num_steps} must be a multiple of {divisor} {multiple}; "
            f"try {_nearest(args.num_steps, multiple)}"
        )
    if args.total_timesteps < layout.batch_size:
        yield (
            f"--total-timesteps {args.total_timesteps} is below one batch of {layout.columns} x "
            f"{args.num_steps} steps; give at least {layout.batch_size}"
        )
    end = args.schedule_start + args.total_timesteps // layout.batch_size * layout.batch_size
    if args.anneal_lr and args.schedule_length and end - layout.batch_size >= args.schedule_length:
        yield f"--schedule-length {args.schedule_length} would anneal the rate to 0 early; give at least {end}"


def network_problems(args: Settings, env: EnvSpec) -> Iterator[str]:
    if args.network != "mlp" and not env.spaces.images:
        yield f"--network {args.network} needs images, and {env.env_id} has none; use --network mlp"
    for part in env.spaces.images:
        height, width, _ = part.image_shape
        if min(height, width) < (side := smallest_image(args.network)):
            yield f"--network {args.network} needs images of {side} x {side}, not {height} x {width}; use resnet"


def _nearest(value: int, multiple: int) -> str:
    below = value // multiple * multiple
    return " or ".join(str(option) for option in (below, below + multiple) if option)
