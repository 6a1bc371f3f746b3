"""One Gymnasium environment: what it declares, and its steps."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from cleanjax.envs.batch import EnvSpec, MaskSource
from cleanjax.envs.contract import (
    AgentStep,
    ContractError,
    checked_outcome,
    checked_reset,
    checked_step,
    observed_values,
)
from cleanjax.envs.infos import MASK_KEY, mask_in
from cleanjax.envs.spaces import Declared
from cleanjax.envs.wrappers import layers, mask_owner, masks_of
from cleanjax.errors import UsageError


def declare(env: Any, env_id: str, info: Mapping[str, Any]) -> Declared:
    """`info` is that of a reset."""
    for name in ("observation_space", "action_space"):
        if getattr(env, name, None) is None:
            raise UsageError(f"{env_id} has no {name}; set self.{name} in __init__, to a space of gymnasium.spaces")
    parts = getattr(env.observation_space, "spaces", None)
    mission: Any = parts.get("mission") if isinstance(parts, Mapping) else None
    if not type(mission).__name__.endswith("MissionSpace"):
        return Declared(env.observation_space, env.action_space, mask_source(env, info))
    # BabyAI's space does not list its missions. MiniGrid's lists the words that fill each blank.
    varies = type(mission).__name__ != "MissionSpace" or any(len(w) > 1 for w in mission.ordered_placeholders or ())
    own_grid = env.observation_space.get("image") is layers(env)[-1].observation_space["image"]
    return Declared(env.observation_space, env.action_space, mask_source(env, info), own_grid, varies)


def mask_source(env: Any, info: Mapping[str, Any]) -> MaskSource:
    return "info" if mask_in(info) is not None else "method" if mask_owner(env) is not None else "none"


def observe(spec: EnvSpec, obs: Any, info: Mapping[str, Any], from_method: Any) -> list[Any]:
    """A mask from outside the observation joins it, as the last part."""
    if spec.mask_source in ("info", "method"):
        obs = {"observation": obs, MASK_KEY: mask_in(info) if spec.mask_source == "info" else from_method}
    elif info and spec.mask_source == "none" and mask_in(info) is not None and spec.spaces.choices:
        raise ContractError(
            f"step() gave an {MASK_KEY} in its info, but reset() gave none, and the first action needs one too; "
            "return it from both"
        )
    return observed_values(spec.spaces, obs)


class GymnasiumStepper:
    def __init__(self, env: gymnasium.Env, spec: EnvSpec) -> None:
        self.env, self._spec, self.over, self._steps = env, spec, False, 0
        self._mask_owner = mask_owner(env) if spec.mask_source == "method" else None

    def reset(self, seed: int | None = None) -> list[AgentStep]:
        self.over, self._steps = False, 0
        return [AgentStep(self._observe(*checked_reset(self.env, seed)))]

    def step(self, actions: Sequence[Any]) -> list[AgentStep]:
        if self.over:
            return self.reset()
        obs, reward, terminated, truncated, info = checked_step(self.env, actions[0])
        reward, terminated, truncated = checked_outcome(reward, terminated, truncated)
        self._steps += 1
        truncated = truncated or self._steps == self._spec.max_episode_steps
        over = self.over = terminated or truncated
        return [AgentStep(self._observe(obs, info), reward, terminated, truncated, not over, info if over else None)]

    def _observe(self, obs: Any, info: Mapping[str, Any]) -> list[Any]:
        asks = self._mask_owner is not None and not self.over
        return observe(self._spec, obs, info, masks_of(self._mask_owner) if asks else None)
