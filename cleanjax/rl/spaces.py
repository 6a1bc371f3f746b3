"""Observation and action spaces as plain data, so that a stored policy needs no environment."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import getitem
from typing import Any, Literal

import numpy as np

from cleanjax.rl.missions import encode_missions


@dataclass(frozen=True)
class Part:
    """One array of an observation or action, found at `path` in its dictionaries and tuples."""

    path: tuple[str | int, ...]
    kind: Literal["image", "vector", "discrete", "mask"]
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float | None, ...] = ()
    high: tuple[float | None, ...] = ()
    """Inclusive bounds of each element of an action or a discrete observation; None is unbounded."""
    scale: float = 1.0
    offset: float = 0.0
    """With `scale`, brings bytes and bounded images into [0, 1], or into [-1, 1] if they can be negative."""
    height_axis: int | None = None
    """An image's width follows its height, and all other axes are channels. None leaves it to the shape."""
    mission: bool = False
    """Whether the environment gives text, of which this discrete part holds the words."""

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path)) or "obs"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def image_shape(self) -> tuple[int, ...]:
        """Height, width and channels, whichever order the environment uses."""
        height, width, *channels = (self.shape[axis] for axis in self._image_axes)
        return height, width, math.prod(channels)

    @property
    def _image_axes(self) -> tuple[int, ...]:
        height = self.height_axis
        if height is None:
            # Frames come first. In a frame, so do the channels if that side is shorter than the last.
            channels_last = len(self.shape) > 2 and self.shape[-3] >= self.shape[-1]
            height = len(self.shape) - 2 - channels_last
        return height, height + 1, *range(height), *range(height + 2, len(self.shape))

    def as_image(self, array: Any) -> Any:
        """From `[B, *shape]`, in NumPy or JAX, to `[B, height, width, channels]`, with the oldest frame first."""
        return array.transpose(0, *(axis + 1 for axis in self._image_axes)).reshape(array.shape[0], *self.image_shape)

    def rescale(self, array: Any) -> Any:
        """Floats as a network takes them when no normaliser does."""
        return (array - self.offset if self.offset else array) * self.scale

    def stacked(self, frames: int) -> Part:
        """The part that holds this one's last `frames` values, oldest first, as `[frames, *shape]`."""
        return replace(
            self,
            shape=(frames, *self.shape),
            low=self.low * frames,
            high=self.high * frames,
            height_axis=self._image_axes[0] + 1 if self.kind == "image" else None,
        )

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        dtype = np.int32 if self.kind == "discrete" else np.float32
        low = np.array([-np.inf if bound is None else bound for bound in self.low], dtype)
        high = np.array([np.inf if bound is None else bound for bound in self.high], dtype)
        return low, high

    @cached_property
    def choices(self) -> np.ndarray:
        """How many values each element of a discrete part can take."""
        low, high = self.bounds
        return high - low + 1

    @cached_property
    def centre_and_radius(self) -> tuple[np.ndarray, np.ndarray]:
        """The map from [-1, 1] onto a continuous action's bounds; the identity where it has none."""
        bounded = np.isfinite(self.bounds[0]) & np.isfinite(self.bounds[1])
        low, high = np.where(bounded, self.bounds[0], -1), np.where(bounded, self.bounds[1], 1)
        return (high + low) / 2, (high - low) / 2


@dataclass(frozen=True)
class Spaces:
    """What one agent sees and does.

    Inside the trainer an observation is a tuple with one array per part. An action is one float32
    vector: the index of every discrete choice, then every continuous value on a scale of -1 to 1.
    """

    observation: tuple[Part, ...]
    action: tuple[Part, ...]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Spaces:
        def part(fields: dict[str, Any]) -> Part:
            frozen: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
            return Part(**frozen)

        return cls(tuple(map(part, stored["observation"])), tuple(map(part, stored["action"])))

    @cached_property
    def choices(self) -> tuple[int, ...]:
        """The number of options in each discrete choice."""
        return tuple(int(n) for part in self.action if part.kind == "discrete" for n in part.choices)

    @cached_property
    def continuous_size(self) -> int:
        return sum(part.size for part in self.action if part.kind != "discrete")

    @property
    def images(self) -> list[Part]:
        return [part for part in self.observation if part.kind == "image"]

    def arrays(self, obs: Any) -> tuple[np.ndarray, ...]:
        """From a batch of observations in the environment's own structure to one array for each part."""
        arrays = []
        for part in self.observation:
            value = reduce(getitem, part.path, obs)
            if part.mission:
                value = encode_missions(value)
            elif part.kind == "mask" and len(part.shape) == 1:
                value = self._flat_masks(value)
            arrays.append(np.asarray(value, part.dtype))
        return tuple(arrays)

    def _flat_masks(self, masks: Any) -> Any:
        """A batch of nested masks comes as a nest of batches, or, in a vector environment's `info`, as rows."""
        if isinstance(masks, tuple | Mapping):
            return np.hstack([np.reshape(piece, (len(piece), -1)) for piece in self.mask_pieces(masks)])
        if len(masks) and (isinstance(masks[0], tuple | Mapping) or np.ndim(masks[0]) > 1):
            return [np.concatenate(self.mask_pieces(row), axis=None) for row in masks]
        return masks

    def mask_pieces(self, mask: Any) -> list[Any]:
        """The arrays in a mask that is nested like the action, in the order of the choices."""
        if isinstance(mask, Mapping):
            pieces = flatten([part for part in self.action if part.kind == "discrete"], mask)
        elif isinstance(mask, tuple):
            pieces = mask
        else:
            return [] if mask is None else [mask]
        return [array for piece in pieces for array in self.mask_pieces(piece)]

    def decode(self, action: Any) -> list[Any]:
        """Turns `[B, action size]`, in NumPy or JAX, into each action part's values within its bounds."""
        discrete, continuous = 0, len(self.choices)
        arrays = []
        for part in self.action:
            low, high = part.bounds
            if part.kind == "discrete":
                values = action[:, discrete : discrete + part.size].astype(np.int32) + low
                discrete += part.size
            else:
                centre, radius = part.centre_and_radius
                values = (action[:, continuous : continuous + part.size] * radius + centre).clip(low, high)
                continuous += part.size
            arrays.append(values.reshape(values.shape[0], *part.shape))
        return arrays


def flatten(parts: Sequence[Part], nested: Any) -> tuple[Any, ...]:
    """Picks each part's array out of an environment's dictionaries and tuples."""
    return tuple(reduce(getitem, part.path, nested) for part in parts)


def nest(parts: Sequence[Part], arrays: Sequence[Any], depth: int = 0) -> Any:
    """The inverse of `flatten`."""
    if len(parts[0].path) == depth:
        return arrays[0]
    children = {}
    for key in dict.fromkeys(part.path[depth] for part in parts):
        inside = [index for index, part in enumerate(parts) if part.path[depth] == key]
        children[key] = nest([parts[i] for i in inside], [arrays[i] for i in inside], depth + 1)
    return tuple(children.values()) if isinstance(parts[0].path[depth], int) else children
