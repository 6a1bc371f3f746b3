"""The interface that every back end offers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from cleanjax.envs.reading import action_line, observation_line
from cleanjax.rl.spaces import Spaces

MaskSource = Literal["none", "observation", "info", "method", "state", "unread"]
"""Where the legal actions come from. "unread" is for a stored run that did without them."""


@dataclass(frozen=True)
class EnvSpec:
    """All that is known about an environment before any is stepped."""

    env_id: str
    backend: Literal["envpool", "gymnasium", "pettingzoo", "jax"]
    family: str
    spaces: Spaces
    task: str
    """The back end's own name for it."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    protocol: str = ""
    """What a reader must know to compare scores."""
    agents: int = 1
    teams: tuple[str, ...] = ()
    """The team of each agent of a PettingZoo game: `adversary` for `adversary_0`."""
    own_frames: int = 1
    """How many frames the observation stacks, where the back end can send the newest alone."""
    max_episode_steps: int | None = None
    mask_source: MaskSource = "none"
    steps_quickly: bool = False
    """Whether one of EnvPool's threads is faster than several."""
    source_files: tuple[Path, ...] = ()
    """The user's modules that define it."""
    from_python: bool = False
    """Whether it came as a factory or an instance, which `env_id` only labels and cannot rebuild."""
    factory: Callable[..., Any] | None = field(default=None, compare=False, repr=False)
    """Makes one Gymnasium or PettingZoo environment from `kwargs`."""
    draws_globally: bool = False
    """Whether it may draw from `random` or `np.random`."""
    on_device: Any = field(default=None, compare=False, repr=False)
    """Its `DeviceEnv`, if it is written in JAX."""

    @property
    def families(self) -> tuple[str, ...]:
        """Those whose defaults hold, with its own last."""
        return (action_family(self.spaces), self.family) if self.family == "device" else (self.family,)

    def reading(self) -> list[str]:
        """How each part of the observation and of the action was read, one line each."""
        observed = [observation_line(part, self.mask_source) for part in self.spaces.observation]
        return observed + [action_line(part) for part in self.spaces.action]


def action_family(spaces: Spaces) -> str:
    return "continuous" if spaces.continuous_size else "discrete"


class TimeStep(NamedTuple):
    """One row for each agent of each environment.

    An environment whose episode has ended shows its final observation, ignores the next action, and
    answers it with the new episode's first observation.
    """

    obs: tuple[np.ndarray, ...]
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    live: np.ndarray
    """Whether the action taken on this observation will count."""
    score: np.ndarray
    """The reward before any clipping by the environment."""
    game_over: np.ndarray
    """Whether a whole episode has ended, and not just one of its lives."""
    restarted: np.ndarray | None = None
    """Whether the stack of frames starts anew, when `obs` holds only the newest."""
    info: dict[int, dict[str, float]] | None = None
    """The numbers in `info`, for each row that has any and whose whole episode has just ended."""

    def info_of(self, row: int) -> dict[str, float]:
        return (self.info or {}).get(row, {})


class EnvBatch(Protocol):
    """Starts resetting when it is made: `recv` first, then `send` and `recv` in turn."""

    def send(self, actions: Sequence[np.ndarray]) -> None:
        """Starts a step with one array for each action part."""

    def recv(self) -> TimeStep: ...

    def abandon(self, envs: np.ndarray) -> None:
        """After a `recv`: each environment at which `envs` is true answers its next action with a new episode."""

    def close(self) -> None:
        """Lets the environments close, which may take a while."""

    def abort(self) -> None:
        """From any thread: ends this batch's worker processes at once. A `recv` that waits for them raises."""
