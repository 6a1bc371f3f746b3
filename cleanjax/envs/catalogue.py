"""From whatever names an environment to its description and to a batch of it, in whichever back end has it."""

import difflib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium

from cleanjax.envs import envpool_backend, envpool_loading, inspection, sources, vizdoom_backend
from cleanjax.envs.batch import EnvBatch, EnvSpec, action_family
from cleanjax.envs.env_kwargs import merge_kwargs
from cleanjax.envs.in_thread import InThreadBatch
from cleanjax.envs.spaces import LARGE_IMAGE
from cleanjax.envs.workers import WorkerBatch
from cleanjax.errors import UsageError
from cleanjax.limits import usable_cores
from cleanjax.provenance import is_own
from cleanjax.rl.spaces import Spaces

__all__ = ["bytes_per_env", "describe", "merge_kwargs", "open_envs"]


def describe(
    source: Any,
    kwargs: dict[str, Any] | None = None,
    *,
    max_episode_steps: int | None = None,
    stored: Spaces | None = None,
    named: bool = True,
) -> EnvSpec:
    """`source` is an id, a `module:name`, a `suite::name`, a factory, or an instance to copy.

    With the `stored` spaces of an earlier run, the environment is read as that run read it. An id that the user has
    not `named` may come from a downloaded folder, and calls no function but the user's own.
    """
    kwargs = merge_kwargs(kwargs)
    if max_episode_steps is not None and max_episode_steps < 1:
        raise UsageError(f"--max-episode-steps must be at least 1, not {max_episode_steps}")
    found = None
    if isinstance(source, str) and ":" not in source and not _registered_by_user(source):
        source = _spell(source)
        found = envpool_backend.find_task(source)
    if found:
        task, protocol = found
        spec = envpool_backend.describe(source, task, protocol | kwargs, max_episode_steps, stored)
    elif isinstance(source, str) and "::" in source:
        # Here and below, not at the top: a worker process does without JAX.
        from cleanjax.envs.device.description import describe_named

        spec = describe_named(source, kwargs, max_episode_steps, stored)
    else:
        spec = inspection.describe(source, kwargs, max_episode_steps, stored, named)
    large_images = any(min(part.image_shape[:2]) >= LARGE_IMAGE for part in spec.spaces.images)
    if large_images and spec.family not in ("atari", "vizdoom"):
        return replace(spec, family="pixels")
    if spec.on_device:
        return replace(spec, family="device-grid" if spec.spaces.images else "device")
    return replace(spec, family=spec.family or action_family(spec.spaces))


def open_envs(spec: EnvSpec, seeds: Sequence[int], workers: int | None = None, newest_frame: bool = False) -> EnvBatch:
    """One environment for each seed. `workers` are EnvPool's threads, or else processes (0: none)."""
    if spec.backend == "envpool":
        return envpool_backend.EnvPoolBatch(spec, seeds, workers, newest_frame)
    if spec.on_device:
        from cleanjax.envs.device.stepped import SteppedBatch

        return SteppedBatch(spec, seeds)
    if steps_in_background(spec, workers):
        return WorkerBatch(spec, seeds, workers or usable_cores())
    return InThreadBatch(spec, seeds)


def steps_in_background(spec: EnvSpec, workers: int | None) -> bool:
    """Whether other threads or processes make a batch's step, so that its caller is free meanwhile."""
    return not spec.on_device and (spec.backend == "envpool" or spec.family == "vizdoom" or bool(workers))


def bytes_per_env(spec: EnvSpec) -> int:
    """The memory that one more environment takes. It is not known for one that Python steps, and is then 0."""
    if spec.on_device:
        return spec.on_device.bytes_per_env
    return envpool_backend.bytes_per_env(spec) if spec.backend == "envpool" else 0


def _registered_by_user(env_id: str) -> bool:
    """The user's own Maze-v0 is not EnvPool's."""
    if env_id not in gymnasium.registry:
        return False
    entry_point = gymnasium.registry[env_id].entry_point
    if isinstance(entry_point, str):
        return sources.is_users_module(entry_point.partition(":")[0])
    path = sources.file_of(entry_point)
    return path is None or is_own(path)


def _spell(env_id: str) -> str:
    """The registered spelling of an id that may differ from it in case."""
    if env_id in gymnasium.registry or envpool_backend.find_task(env_id):
        return env_id
    if env_id.lower().startswith("vizdoom"):
        sources.import_module(vizdoom_backend.MODULE)
    tasks = envpool_backend.suites()
    games = [task.removesuffix("-v5") for task, package in tasks.items() if package == "envpool.atari"]
    atari = [name for game in games for name in (f"ALE/{game}-v5", f"{game}NoFrameskip-v4")]
    known = {name.lower(): name for name in (*gymnasium.registry, *atari, *reversed(tasks))}
    if env_id.lower() in known:
        return known[env_id.lower()]
    nearest = [known[name] for name in difflib.get_close_matches(env_id.lower(), known)]
    hint = f"try {' or '.join(nearest)}" if nearest else "name your own as module:Name-v0"
    if failures := envpool_loading.failures:
        cause = envpool_loading.remedy(next(iter(failures.values())))
        hint += f". If it is in {' or '.join(failures)}, EnvPool cannot load that: {cause}"
    raise UsageError(f"--env-id {env_id} is not a known environment; {hint}")
