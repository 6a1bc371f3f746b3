"""EnvPool, in its synchronous mode: first-come batches cannot be repeated."""

import difflib
import re
import warnings
from collections.abc import Sequence
from typing import Any

import envpool
import numpy as np
import psutil
from envpool.registration import registry

from cleanjax.envs.batch import EnvSpec, TimeStep
from cleanjax.envs.spaces import convert
from cleanjax.errors import UsageError
from cleanjax.limits import usable_cores
from cleanjax.rl.spaces import flatten, nest

FAMILIES = {
    "envpool.atari": "atari",
    "envpool.box2d": "box2d",
    "envpool.classic_control": "classic",
    "envpool.minigrid": "minigrid",
    "envpool.mujoco": "mujoco",
}
# Other libraries' names for an Atari game, and the EnvPool settings that give their meaning.
ATARI_NAMES = {
    r"ALE/(\w+)-v5": {"repeat_action_probability": 0.25, "noop_max": 1, "use_fire_reset": False},
    r"(\w+)NoFrameskip-v4": {"repeat_action_probability": 0.0, "noop_max": 30},
}
ATARI_PROTOCOL = (
    "repeat_action_probability",
    "full_action_space",
    "episodic_life",
    "noop_max",
    "use_fire_reset",
    "frame_skip",
    "img_height",
    "img_width",
    "max_episode_steps",
)
SET_BY_THE_TRAINER = {"num_envs", "batch_size", "num_threads", "seed", "env_seed", "max_num_players"}
PROBE_ENVS = 16

# EnvPool declares float64 bounds, and Gymnasium warns about each.
warnings.filterwarnings("ignore", message=".*precision lowered by casting.*")


def task_names() -> list[str]:
    return list(envpool.list_all_envs())


def find_task(env_id: str) -> tuple[str, dict[str, Any]] | None:
    """EnvPool's name for `env_id` and the settings that the name implies, if EnvPool has it."""
    for pattern, protocol in ATARI_NAMES.items():
        if (match := re.fullmatch(pattern, env_id)) and f"{match[1]}-v5" in registry.specs:
            return f"{match[1]}-v5", protocol
    return (env_id, {}) if env_id in registry.specs else None


def describe(env_id: str, task: str, kwargs: dict[str, Any]) -> EnvSpec:
    package = registry.specs[task][0]
    if package == "envpool.vizdoom":
        raise UsageError(f"EnvPool's {task} drops the scenario's reward; use an id such as VizdoomBasic-v1")
    family = next((name for prefix, name in FAMILIES.items() if package.startswith(prefix)), "")
    try:
        _check_names(task, kwargs)
        spec = envpool.make_spec(task, **kwargs)
    except ImportError as error:
        raise UsageError(f"EnvPool cannot load {task}: {error}") from None
    except (TypeError, ValueError, AssertionError):
        raise UsageError(f"--env-kwargs: {task} does not accept the values in {kwargs}") from None
    config = spec.config._asdict()
    if config["max_num_players"] > 1:
        raise UsageError(f"{task} has several players, which is supported through PettingZoo only")
    shown = {key: config[key] for key in ATARI_PROTOCOL} | kwargs if family == "atari" else kwargs
    return EnvSpec(
        env_id,
        "envpool",
        family,
        convert(spec.gymnasium_observation_space, spec.gymnasium_action_space, family),
        task,
        kwargs,
        protocol=" ".join(f"{key}={value}" for key, value in shown.items()),
        frame_stack=config["stack_num"] if family == "atari" else 1,
    )


def _check_names(task: str, kwargs: dict[str, Any]) -> None:
    known = sorted(set(envpool.make_spec(task).config._fields) - SET_BY_THE_TRAINER)
    problems = []
    for key in kwargs:
        if key in SET_BY_THE_TRAINER:
            problems.append(f"--env-kwargs: {key} is set by the trainer's own flags")
        elif key not in known:
            nearest = difflib.get_close_matches(key, known) or known
            problems.append(f"--env-kwargs: {task} has no setting {key!r}; try {', '.join(nearest)}")
    if problems:
        raise UsageError(*problems)


def bytes_per_env(spec: EnvSpec) -> int:
    """Measured on a second small pool, since the first also loads whatever all of them share."""
    pools, resident = [], []
    for _ in range(2):
        pools.append(envpool.make_gymnasium(spec.task, num_envs=PROBE_ENVS, num_threads=1, **spec.kwargs))
        resident.append(psutil.Process().memory_info().rss)
    return max(0, resident[1] - resident[0]) // PROBE_ENVS


class PoolBatch:
    def __init__(self, spec: EnvSpec, seeds: Sequence[int], threads: int | None, newest_frame: bool) -> None:
        self._spaces, self._atari = spec.spaces, spec.family == "atari"
        self._newest_frame = newest_frame and spec.frame_stack > 1
        self.pool = envpool.make_gymnasium(
            spec.task,
            num_envs=len(seeds),
            seed=list(seeds),
            num_threads=min(len(seeds), threads or usable_cores()),
            **spec.kwargs | ({"stack_num": 1} if self._newest_frame else {}),
        )
        self.pool.async_reset()

    def send(self, actions: Sequence[np.ndarray]) -> None:
        self.pool.send(nest(self._spaces.action, actions))

    def recv(self) -> TimeStep:
        obs, reward, terminated, truncated, info = self.pool.recv()
        parts = self._spaces.observation
        arrays = tuple(np.asarray(x, part.dtype) for part, x in zip(parts, flatten(parts, obs), strict=True))
        done = terminated | truncated
        if not self._atari:
            return TimeStep(arrays, reward, terminated, truncated, ~done, reward, done)
        game_over = info["terminated"].astype(bool) | truncated
        restarted = info["elapsed_step"] == 0 if self._newest_frame else None
        return TimeStep(arrays, reward, terminated, truncated, ~done, info["reward"], game_over, restarted)

    def close(self) -> None:
        # EnvPool's own `close` frees nothing.
        self.__dict__.pop("pool", None)
