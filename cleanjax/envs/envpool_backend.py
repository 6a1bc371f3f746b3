"""EnvPool, in its synchronous mode: first-come batches cannot be repeated."""

import difflib
import math
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import psutil

from cleanjax.envs import envpool_loading
from cleanjax.envs.batch import EnvSpec, TimeStep
from cleanjax.envs.env_kwargs import protocol_text
from cleanjax.envs.infos import MASK_KEY, MASK_KEYS, mask_in, named_values
from cleanjax.envs.spaces import Declared, read_spaces
from cleanjax.errors import UsageError
from cleanjax.limits import usable_cores
from cleanjax.rl.spaces import Spaces, nest

FAMILIES = {"envpool.atari": "atari", "envpool.minigrid": "minigrid"}
# Handing one of their steps to a second thread takes longer than the step.
QUICK_SUITES = ("envpool.classic_control", "envpool.toy_text")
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
VARYING_MISSIONS = re.compile(r"BabyAI-|MiniGrid-(Fetch|GoTo|KeyCorridor|LockedRoom|PutNear|(Blocked)?UnlockPickup)")
# The entries of `info` that say nothing about how an episode went.
BOOKKEEPING = re.compile(
    r"elapsed_step|players/.*|discount|terminated|prob|episode_number|.*_(id|seed)|(model|oracle)_.*"
)
SET_BY_THE_TRAINER = {"num_envs", "batch_size", "num_threads", "seed", "env_seed", "max_num_players"}
PROBE_ENVS = 16

_filtering = threading.Lock()


def suites() -> dict[str, str]:
    """Every task, and the package that has it."""
    return {task: package for task, (package, *_) in envpool_loading.load().registration.registry.specs.items()}


def find_task(env_id: str) -> tuple[str, dict[str, Any]] | None:
    """EnvPool's name for `env_id` and the settings that the name implies, if EnvPool has it."""
    tasks = suites()
    for pattern, protocol in ATARI_NAMES.items():
        if (match := re.fullmatch(pattern, env_id)) and f"{match[1]}-v5" in tasks:
            return f"{match[1]}-v5", protocol
    return (env_id, {}) if env_id in tasks else None


def describe(
    env_id: str, task: str, kwargs: dict[str, Any], max_episode_steps: int | None, stored: Spaces | None
) -> EnvSpec:
    package = suites()[task]
    if package == "envpool.vizdoom":
        raise UsageError(f"EnvPool's {task} drops the scenario's reward; use an id such as VizdoomBasic-v1")
    family = next((name for prefix, name in FAMILIES.items() if package.startswith(prefix)), "")
    spec = _checked_spec(task, kwargs)
    config = spec.config._asdict()
    if config["max_num_players"] > 1:
        raise UsageError(
            f"{task} has several players, which is supported through PettingZoo only, for games whose agents all "
            "act at once; name such a game as module:parallel_env"
        )
    if config.get("auto_reset"):
        # Craftax would reset within an episode's last step, and lose both that observation and the next step.
        kwargs = kwargs | {"auto_reset": False}
    # Many tasks ignore this setting, so the batch cuts episodes itself. It cannot lengthen them, nor end a game of
    # Atari that has lives left.
    if max_episode_steps and (family == "atari" or max_episode_steps > config["max_episode_steps"] > 0):
        kwargs = kwargs | {"max_episode_steps": max_episode_steps}
    masked = any(f"info:{key}" in spec.state_array_spec for key in MASK_KEYS)
    with _without_bounds_warning():
        declared = Declared(
            spec.gymnasium_observation_space,
            spec.gymnasium_action_space,
            "info" if masked else "none",
            minigrid=family == "minigrid",
            mission_varies=bool(VARYING_MISSIONS.match(task)) if family == "minigrid" else None,
        )
    spaces, mask_source = read_spaces(env_id, declared, stored)
    shown = {key: config[key] for key in ATARI_PROTOCOL} | kwargs if family == "atari" else kwargs
    return EnvSpec(
        env_id,
        "envpool",
        family,
        spaces,
        task,
        kwargs,
        protocol=protocol_text(shown, max_episode_steps),
        own_frames=config["stack_num"] if family == "atari" else 1,
        max_episode_steps=max_episode_steps,
        mask_source=mask_source,
        steps_quickly=package.startswith(QUICK_SUITES),
    )


def _checked_spec(task: str, kwargs: dict[str, Any]) -> Any:
    try:
        envpool = envpool_loading.load_for(task)
        _check_names(task, kwargs, envpool.make_spec(task).config._fields)
        return envpool.make_spec(task, **kwargs)
    except ImportError as error:
        raise UsageError(f"EnvPool cannot load {task}: {envpool_loading.remedy(error)}") from None
    except TypeError, ValueError, AssertionError:
        raise UsageError(f"--env-kwargs: {task} does not accept the values in {kwargs}") from None


def _check_names(task: str, kwargs: dict[str, Any], fields: Sequence[str]) -> None:
    known = sorted(set(fields) - SET_BY_THE_TRAINER)
    problems = []
    for key in kwargs:
        if key in SET_BY_THE_TRAINER:
            problems.append(f"--env-kwargs: {key} is set by the trainer's own flags")
        elif key not in known:
            nearest = difflib.get_close_matches(key, known) or known
            problems.append(f"--env-kwargs: {task} has no setting {key!r}; try {', '.join(nearest)}")
    if problems:
        raise UsageError(*problems)


@contextmanager
def _without_bounds_warning() -> Iterator[None]:
    """EnvPool declares float64 bounds, and Gymnasium warns about each. Two threads at once would mix up the filters."""
    with _filtering, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*precision lowered by casting.*")
        yield


def _make_pool(spec: EnvSpec, **settings: Any) -> Any:
    pool = envpool_loading.load_for(spec.task).make_gymnasium(spec.task, **spec.kwargs | settings)
    with _without_bounds_warning():
        # The pool would otherwise make it, and keep it, in its first step.
        _ = pool.observation_space
    return pool


def bytes_per_env(spec: EnvSpec) -> int:
    """Measured on a second small pool, since the first also loads whatever all of them share."""
    pools, resident = [], []
    for _ in range(2):
        pools.append(_make_pool(spec, num_envs=PROBE_ENVS, num_threads=1))
        resident.append(psutil.Process().memory_info().rss)
    return max(0, resident[1] - resident[0]) // PROBE_ENVS


class EnvPoolBatch:
    def __init__(self, spec: EnvSpec, seeds: Sequence[int], threads: int | None, newest_frame: bool) -> None:
        self._spaces, self._atari, self._mask_in_info = spec.spaces, spec.family == "atari", spec.mask_source == "info"
        self._newest_frame = newest_frame and spec.own_frames > 1
        self._limit = None if self._atari else spec.max_episode_steps
        self._steps = np.full(len(seeds), -1)
        self._cut: np.ndarray | None = None
        self._result_names: list[str] | None = None
        self.pool = _make_pool(
            spec,
            num_envs=len(seeds),
            seed=list(seeds),
            num_threads=min(len(seeds), threads or usable_cores()),
            **({"stack_num": 1} if self._newest_frame else {}),
        )
        self.pool.async_reset()

    def send(self, actions: Sequence[np.ndarray]) -> None:
        self.pool.send(nest(self._spaces.action, actions))

    def recv(self) -> TimeStep:
        obs, reward, terminated, truncated, info = self.pool.recv()
        arrays = self._arrays(obs, info)
        if self._cut is not None:
            self._restart(np.flatnonzero(self._cut), arrays, reward, terminated, truncated)
        if self._limit:
            self._apply_limit(terminated, truncated)
        done = terminated | truncated
        if not self._atari:
            return TimeStep(arrays, reward, terminated, truncated, ~done, reward, done, None, self._results(info, done))
        game_over = info["terminated"].astype(bool) | truncated
        restarted = info["elapsed_step"] == 0 if self._newest_frame else None
        return TimeStep(arrays, reward, terminated, truncated, ~done, info["reward"], game_over, restarted)

    def abandon(self, envs: np.ndarray) -> None:
        self._cut = envs if self._cut is None else self._cut | envs

    def _arrays(self, obs: Any, info: dict[str, Any]) -> tuple[np.ndarray, ...]:
        if self._mask_in_info:
            obs = {"observation": obs, MASK_KEY: mask_in(info)}
        return self._spaces.arrays(obs)

    def _restart(self, rows: np.ndarray, arrays: tuple[np.ndarray, ...], *outcomes: np.ndarray) -> None:
        """Edits the step in place: the rows are reset, in place of the step that they have taken."""
        for array, first in zip(arrays, self._arrays(*self.pool.reset(rows.astype(np.int32))), strict=True):
            array[rows] = first
        for array in outcomes:
            array[rows] = 0
        self._steps[rows], self._cut = -1, None

    def _apply_limit(self, terminated: np.ndarray, truncated: np.ndarray) -> None:
        self._steps += 1
        if (cut := (self._steps == self._limit) & ~(terminated | truncated)).any():
            truncated |= cut
            self.abandon(cut)
        self._steps[terminated | truncated] = -1

    def _results(self, info: dict[str, Any], done: np.ndarray) -> dict[int, dict[str, float]] | None:
        if self._result_names is None:
            scalars = (name for name, column in named_values(info) if np.shape(column) == done.shape)
            self._result_names = [name for name in scalars if not BOOKKEEPING.fullmatch(name)]
        if not self._result_names or not (rows := done.nonzero()[0]).size:
            return None
        columns = dict(named_values(info))
        table = np.array([columns[name][rows] for name in self._result_names], float).T.tolist()
        return {
            row: {name: value for name, value in zip(self._result_names, values, strict=True) if math.isfinite(value)}
            for row, values in zip(rows.tolist(), table, strict=True)
        }

    def close(self) -> None:
        # EnvPool's own `close` frees nothing.
        self.__dict__.pop("pool", None)

    def abort(self) -> None:
        """A pool has only threads, which cannot be ended."""
