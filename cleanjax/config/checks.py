"""What can be wrong with settings whatever the layout, found before any compilation."""

from collections.abc import Iterator
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from cleanjax.config.settings import Settings, flag
from cleanjax.envs.batch import EnvSpec
from cleanjax.networks.encoders import smallest_image
from cleanjax.networks.settings import is_under
from cleanjax.ranges import Range


def range_problems(args: Any) -> list[str]:
    """Of any dataclass. A setting that is declared again keeps the range of its first type."""
    problems = (
        f"{flag(name)} must be {wording}, not {value}"
        for name, hint in _declared_types(type(args))
        for value, wording in _outside(getattr(args, name), hint)
    )
    return list(dict.fromkeys(problems))


def _declared_types(args_class: type) -> list[tuple[str, Any]]:
    return [item for owner in args_class.__mro__ for item in get_type_hints(owner, include_extras=True).items()]


def _outside(value: Any, hint: Any) -> Iterator[tuple[Any, str]]:
    origin, options = get_origin(hint), get_args(hint)
    if origin is Annotated:
        ranges = [option for option in options if isinstance(option, Range) and value is not None]
        yield from ((value, each.wording) for each in ranges if not each.allows(value))
    elif origin is dict:
        for key, item in value.items():
            yield from (*_outside(key, options[0]), *_outside(item, options[1]))
    elif origin is tuple:
        for item in value or ():
            yield from _outside(item, options[0])
    elif value is not None:
        for option in options:
            yield from _outside(value, option)


def combination_problems(args: Settings) -> Iterator[str]:
    for name in ("actor_device_ids", "learner_device_ids"):
        ids = getattr(args, name)
        if not ids or len(set(ids)) < len(ids):
            yield f"{flag(name)} needs one or more different ids, not {list(ids)}"
    if args.eval_env_kwargs and not args.eval_every:
        yield "--eval-env-kwargs needs --eval-every"
    if args.actor_obs and not args.separate_critic:
        yield "--actor-obs needs --separate-critic, since the critic sees more than the actor"
    if args.resume and (args.fresh or args.smoke_test):
        yield "--resume goes on with a run; drop --fresh and --smoke-test"
    if args.upload_model and not args.dry_run:
        from huggingface_hub import get_token

        if get_token() is None:
            yield "--upload-model needs a Hugging Face token: run `hf auth login`, or set HF_TOKEN"


def environment_problems(args: Settings, env: EnvSpec, own_encoder: bool) -> Iterator[str]:
    if env.on_device and args.env_workers:
        yield f"{env.env_id} is stepped on the actor's device; drop --env-workers"
    if env.family == "atari" and args.stagger:
        yield "--stagger cannot cut a game of Atari, whose episodes differ in length anyway; drop it"
    parts = [part for part in env.spaces.observation if part.kind != "mask"]
    for key in args.actor_obs:
        if not any(is_under(part, key) for part in parts):
            yield f"--actor-obs: {env.env_id} has no {key!r}; it has {', '.join(part.name for part in parts)}"
    if own_encoder:
        return
    if args.network != "mlp" and not env.spaces.images:
        yield f"--network {args.network} needs images, and {env.env_id} has none; use --network mlp"
    for part in env.spaces.images:
        height, width, _ = part.image_shape
        if min(height, width) < (side := smallest_image(args.network)):
            yield f"--network {args.network} needs images of {side} x {side}, not {height} x {width}; use resnet"
