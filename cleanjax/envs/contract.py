"""Checks what an environment gives. Each failure is one line: what it gave, what was expected, what to change."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cleanjax.envs.reading import title
from cleanjax.envs.spaces import wrong_mask
from cleanjax.errors import RunError
from cleanjax.rl.missions import encode_missions
from cleanjax.rl.spaces import Part, Spaces

OLD_INTERFACE = "update it from the old Gym interface, or wrap it with the shimmy package"


class ContractError(RunError):
    """An environment gave something other than what its interface or its spaces promise."""


class AgentStep(NamedTuple):
    """What one agent got from a reset or a step."""

    obs: Sequence[Any]
    """One value for each part."""
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    live: bool = True
    final_info: Mapping[str, Any] | None = None


def checked_reset(env: Any, seed: int | None) -> tuple[Any, Mapping[Any, Any]]:
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if "reset() got an unexpected keyword argument" not in str(error):
            raise
        expected = "it must be reset(self, *, seed=None, options=None) and return (observation, info)"
        raise ContractError(f"{error}, but {expected}; {OLD_INTERFACE}") from None
    if not isinstance(result, tuple | list) or len(result) != 2 or not isinstance(result[1], Mapping | None):
        raise ContractError(f"reset() returned {_shown(result)}, but must return (observation, info); {OLD_INTERFACE}")
    return result[0], result[1] or {}


def checked_step(env: Any, action: Any) -> tuple[Any, Any, Any, Any, Mapping[Any, Any]]:
    result = env.step(action)
    try:
        obs, reward, terminated, truncated, info = result
    except TypeError, ValueError:
        gave = f"{len(result)} values" if isinstance(result, tuple | list) else _shown(result)
        expected = "five: observation, reward, terminated, truncated, info"
        raise ContractError(f"step() returned {gave}, but must return {expected}; {OLD_INTERFACE}") from None
    return obs, reward, terminated, truncated, info if type(info) is dict or isinstance(info, Mapping) else {}


def checked_outcome(reward: Any, terminated: Any, truncated: Any) -> tuple[float, bool, bool]:
    try:
        reward = float(reward if isinstance(reward, float | int) else np.asarray(reward).item())
    except TypeError, ValueError:
        raise ContractError(
            f"step() gave {_shown(reward)} as its reward, but a reward is one number; "
            "return their weighted sum if there are several, and put the parts in info"
        ) from None
    try:
        return reward, bool(terminated), bool(truncated)
    except ValueError:
        raise ContractError(
            f"step() gave {_shown(terminated)} and {_shown(truncated)} as terminated and truncated, "
            "but each is one boolean; reduce them with any() or all()"
        ) from None


def observed_values(spaces: Spaces, obs: Any) -> list[Any]:
    """One value for each part, from one agent's observation."""
    values = []
    for part in spaces.observation:
        value = obs
        try:
            for key in part.path:
                value = value[key]
        except KeyError, IndexError, TypeError:
            raise ContractError(
                f"the environment gave {_shown(value)} as an observation, but its observation_space has "
                f"a part {key!r} there; return that part, or correct the space"
            ) from None
        values.append(_checked_mask(spaces, part, value) if part.kind == "mask" else value)
    return values


def _checked_mask(spaces: Spaces, part: Part, mask: Any) -> np.ndarray:
    """No mask means that every action is legal."""
    if mask is None:
        return np.ones(part.shape, bool)
    if isinstance(mask, list) and all(map(np.isscalar, mask[:1])):
        mask = np.array(mask)
    elif not isinstance(mask, np.ndarray):
        try:
            mask = np.concatenate(spaces.mask_pieces(tuple(mask) if isinstance(mask, list) else mask), axis=None)
        except KeyError, IndexError, TypeError, ValueError:
            raise ContractError(
                f"the environment gave {_shown(mask)} as its mask, but a mask is nested like the action space; "
                "give one array for each choice, or one for all"
            ) from None
    if mask.size != part.size:
        raise ContractError(wrong_mask(mask.size, part.size))
    return mask.reshape(part.shape).astype(bool)


def checked_batch(part: Part, values: Sequence[Any], live: np.ndarray) -> np.ndarray:
    """Stacks one part of every agent's observation. The checks run once on the whole batch."""
    try:
        given = encode_missions(values) if part.mission else np.array(values)
        usual = given.shape[1:] == part.shape and given.dtype.kind in "biuf"
    except ValueError:
        usual = False
    if not usual:
        given = np.array([_reshaped(part, value) for value in values])
    if part.kind == "discrete":
        low, high = part.bounds
        rows = given.reshape(len(given), -1)
        wrong = (rows < low) | (rows > high)
        if given.dtype.kind == "f":
            wrong |= rows != np.floor(rows)
        # The observation after an ending often lies just outside, and no action is chosen on it.
        if wrong.any() and (found := np.argwhere(wrong & live[:, None])).size:
            row, element = found[0]
            raise _outside(part, f"{rows[row, element]:g}", f"whole numbers from {low[element]} to {high[element]}")
    elif part.dtype == "uint8" and given.dtype != np.uint8:
        least, most = given.min(), given.max()
        # Either would turn into other bytes without a sign of it.
        if not 0 <= least <= most < 256 or (most <= 1 and (given != given.astype(np.uint8)).any()):
            raise _outside(part, f"{given.dtype} values from {least:g} to {most:g}", "bytes: whole numbers up to 255")
    return given.astype(part.dtype, copy=False)


def _reshaped(part: Part, value: Any) -> np.ndarray:
    """Forgives a flattened value and axes of length one, which leave no doubt about the order."""
    try:
        array = np.asarray(value, np.float64)
    except TypeError, ValueError:
        array = None
    if array is None or value is None:
        raise _outside(part, _shown(value), f"numbers of shape {part.shape}")
    given, declared = ([side for side in shape if side != 1] for shape in (array.shape, part.shape))
    if array.size != part.size or (given != declared and min(len(given), len(declared)) > 1):
        raise _outside(part, f"shape {array.shape}", f"shape {part.shape}")
    return array.reshape(part.shape)


def _outside(part: Part, gave: str, expected: str) -> ContractError:
    return ContractError(
        f"the environment gave {gave} as its {title('observation', part)}, but its observation_space declares "
        f"{expected}; correct the space, or what reset() and step() return"
    )


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    if isinstance(value, Mapping):
        return f"a dictionary with the keys {reprlib.repr(list(value))}"
    return " ".join(reprlib.repr(value).split())
