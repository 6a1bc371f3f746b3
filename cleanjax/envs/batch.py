"""The interface that every back end offers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from cleanjax.rl.spaces import Spaces


@dataclass(frozen=True)
class EnvSpec:
    """All that is known about an environment before any is stepped."""

    env_id: str
    backend: Literal["envpool", "gymnasium", "pettingzoo"]
    family: str
    spaces: Spaces
    task: str
    """The back end's own name for it."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    protocol: str = ""
    """What a reader must know to compare scores."""
    agents: int = 1
    frame_stack: int = 1
    """How many frames the observation stacks, where the back end can send the newest alone."""
    source_file: str | None = None
    """The module that `module:Name` imported."""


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


class EnvBatch(Protocol):
    """Starts resetting when it is made: `recv` first, then `send` and `recv` in turn."""

    def send(self, actions: Sequence[np.ndarray]) -> None:
        """Starts a step with one array for each action part."""

    def recv(self) -> TimeStep: ...

    def close(self) -> None: ...
