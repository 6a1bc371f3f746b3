"""The one form that every suite's environments are given: pure functions of a single environment."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cleanjax.envs.spaces import Declared
from cleanjax.errors import UsageError

BATCH = "environments"
"""The name of the `vmap` axis over which an adapter's `step` runs."""
PLANE_PIXELS = 24


class Transition(NamedTuple):
    """A step without any reset, so `obs` may be an episode's final one."""

    state: Any
    obs: Any
    reward: Any
    terminated: Any
    truncated: Any
    info: Mapping[str, Any]


class Adapter:
    declared: Declared
    limit: int | None = None
    """The environment's own time limit."""
    steps_per_second = 10.0

    def __init__(self, env: Any, parameters: dict[str, Any], limit: int | None) -> None:
        """`parameters` are the settings that the constructor did not take, and `limit` replaces the suite's."""
        raise NotImplementedError

    @staticmethod
    def names() -> Iterable[str]:
        raise NotImplementedError

    @staticmethod
    def make(name: str, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The suite's own object, and the settings that are left for its parameters."""
        raise NotImplementedError

    def reset(self, key: Array) -> tuple[Any, Any]:
        """The state and the observation."""
        raise NotImplementedError

    def step(self, state: Any, action: Any, key: Array, steps: Array) -> Transition:
        """`steps` counts the episode's, with this one."""
        raise NotImplementedError

    def draw(self, state: Any, obs: Any) -> np.ndarray:
        raise NotImplementedError("its suite draws no picture of it")


def split_ending(done: Array, at_limit: Array, done_without_limit: Callable[[], Array]) -> tuple[Array, Array]:
    """`terminated` and `truncated`, for a suite that reports its time limit as an ending like any other."""
    in_doubt = done & at_limit
    # The sum makes the condition one for the whole batch, so that nearly every step skips the second look.
    ends_anyway = jax.lax.cond(
        jax.lax.psum(in_doubt.astype(jnp.int32), BATCH) > 0,
        lambda: jnp.asarray(done_without_limit(), bool),
        lambda: done,
    )
    return done & ends_anyway, in_doubt


def with_changes(parameters: Any, changes: Mapping[str, Any]) -> Any:
    """A dataclass of parameters, with the user's values."""
    known = [field.name for field in dataclasses.fields(parameters)] if dataclasses.is_dataclass(parameters) else []
    if unknown := changes.keys() - set(known):
        raise UsageError(f"--env-kwargs: there is no {min(unknown)}; the parameters are {', '.join(known) or 'none'}")
    return dataclasses.replace(parameters, **changes) if changes else parameters


def draw_planes(planes: np.ndarray) -> np.ndarray:
    """A grid with a plane for each kind of object, as MinAtar's, with a colour for each kind."""
    from matplotlib import colormaps

    palette = np.array([(0, 0, 0), *colormaps["tab10"](np.arange(planes.shape[-1]))[:, :3]]) * 255
    topmost = ((planes > 0) * np.arange(1, planes.shape[-1] + 1)).max(-1)
    return palette[topmost].repeat(PLANE_PIXELS, 0).repeat(PLANE_PIXELS, 1)


def pixels_of(figure: Any) -> np.ndarray:
    """Closes the Matplotlib figure."""
    from matplotlib import pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    pyplot.close(figure)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())
