"""From an `--env-id` to a description and a batch of environments, in whichever back end has it."""

import difflib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium

from cleanjax.envs import making, pools
from cleanjax.envs.batch import EnvBatch, EnvSpec
from cleanjax.envs.games import GameBatch
from cleanjax.envs.workers import WorkerBatch
from cleanjax.errors import UsageError
from cleanjax.limits import usable_cores

# Images of this size and more get a convolutional network by default.
LARGE_IMAGE = 36


def describe(env_id: str, kwargs: dict[str, Any] | None = None) -> EnvSpec:
    kwargs = kwargs or {}
    env_id = _spell(env_id)
    if found := pools.find_task(env_id):
        task, protocol = found
        spec = pools.describe(env_id, task, protocol | kwargs)
    else:
        unregistered_doom = ":" not in env_id and making.family_of(env_id) == "vizdoom"
        spec = making.describe(env_id, f"{making.VIZDOOM_MODULE}:{env_id}" if unregistered_doom else env_id, kwargs)
    if spec.family == "minigrid":
        spec = replace(spec, protocol=f"{spec.protocol} (the mission text is not observed)".strip())
    large_images = any(min(part.image_shape[:2]) >= LARGE_IMAGE for part in spec.spaces.images)
    if large_images and spec.family not in ("atari", "vizdoom"):
        return replace(spec, family="pixels")
    return replace(spec, family=spec.family or "general")


def open_envs(spec: EnvSpec, seeds: Sequence[int], workers: int | None = None, newest_frame: bool = False) -> EnvBatch:
    """One environment for each seed. `workers` are EnvPool's threads, or else processes (0: none)."""
    if spec.backend == "envpool":
        return pools.PoolBatch(spec, seeds, workers, newest_frame)
    if spec.family == "vizdoom":
        workers = workers or usable_cores()
    return WorkerBatch(spec, seeds, workers) if workers else GameBatch(spec, seeds)


def _spell(env_id: str) -> str:
    """The registered spelling of an id that may differ from it in case."""
    if ":" in env_id or pools.find_task(env_id) or env_id in gymnasium.registry:
        return env_id
    if env_id.lower().startswith("vizdoom"):
        making.import_users_module(making.VIZDOOM_MODULE)
    tasks = pools.task_names()
    games = [task.removesuffix("-v5") for task in tasks if pools.registry.specs[task][0] == "envpool.atari"]
    atari = [name for game in games for name in (f"ALE/{game}-v5", f"{game}NoFrameskip-v4")]
    known = {name.lower(): name for name in (*gymnasium.registry, *atari, *reversed(tasks))}
    if env_id.lower() in known:
        return known[env_id.lower()]
    nearest = [known[name] for name in difflib.get_close_matches(env_id.lower(), known)]
    hint = f"try {' or '.join(nearest)}" if nearest else "name your own as module:Name-v0"
    raise UsageError(f"--env-id {env_id} is not a known environment; {hint}")
