"""One PettingZoo game, in which all agents act at once and share one policy."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cleanjax.envs.batch import EnvSpec
from cleanjax.envs.contract import AgentStep, ContractError, checked_outcome, checked_reset, checked_step
from cleanjax.envs.gymnasium_backend import mask_source, observe
from cleanjax.envs.spaces import Declared
from cleanjax.envs.wrappers import mask_owner, masks_of
from cleanjax.errors import UsageError


def is_game(env: Any) -> bool:
    return hasattr(env, "possible_agents")


def teams(env: Any) -> tuple[str, ...]:
    return tuple(re.sub(r"[-_ ]?\d+$", "", str(agent)) or "agent" for agent in env.possible_agents)


def takes_turns(env_id: str, has_parallel_form: bool) -> UsageError:
    remedy = (
        "name the module's parallel_env instead, or convert it with pettingzoo.utils.aec_to_parallel"
        if has_parallel_form
        else "wrap it in a Gymnasium environment whose step() also plays the opponents' moves, and name that"
    )
    return UsageError(f"{env_id} takes turns, but only games whose agents all act at once are supported; {remedy}")


def check_supported(env: Any, env_id: str) -> None:
    if hasattr(env, "agent_iter"):
        raise takes_turns(env_id, getattr(env, "metadata", {}).get("is_parallelizable", False))
    first, *others = env.possible_agents
    for role, space_of in (("observation", env.observation_space), ("action", env.action_space)):
        for agent in others:
            if space_of(agent) != space_of(first):
                one, other = (" ".join(str(space_of(name)).split()) for name in (first, agent))
                raise UsageError(
                    f"{env_id}: agents {first} and {agent} have different spaces, {one} and {other}, but all agents "
                    f"share one policy; name a function that returns the game with its {role}s padded to one space, "
                    f"as supersuit.{'pad_action_space_v0' if role == 'action' else 'pad_observations_v0'}(game) does"
                )


def declare(env: Any, infos: Mapping[Any, Any]) -> Declared:
    """`infos` are those of a reset."""
    first, info = env.possible_agents[0], infos.get(env.agents[0]) or {}
    return Declared(env.observation_space(first), env.action_space(first), mask_source(env, info))


class PettingZooStepper:
    """One row for each possible agent. An agent that is out of the game waits, not live, for the rest."""

    def __init__(self, env: Any, spec: EnvSpec) -> None:
        self.env, self._spec, self.over, self._steps = env, spec, False, 0
        self._blank = [np.zeros(part.shape, part.dtype) for part in spec.spaces.observation]
        self._mask_owner = mask_owner(env) if spec.mask_source == "method" else None

    def reset(self, seed: int | None = None) -> list[AgentStep]:
        self.over, self._steps = False, 0
        obs, infos = checked_reset(self.env, seed)
        return self._rows(obs, {}, {}, {}, infos)

    def step(self, actions: Sequence[Any]) -> list[AgentStep]:
        if self.over or not self.env.agents or self._steps == self._spec.max_episode_steps:
            return self.reset()
        self._steps += 1
        by_agent = dict(zip(self.env.possible_agents, actions, strict=True))
        return self._rows(*checked_step(self.env, {agent: by_agent[agent] for agent in self.env.agents}))

    def _rows(self, obs: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any) -> list[AgentStep]:
        rows, playing = [], set(self.env.agents)
        out_of_time = self._steps == self._spec.max_episode_steps
        masks = masks_of(self._mask_owner) if self._mask_owner is not None and playing else {}
        given = {"observations": obs, "rewards": rewards, "terminations": terminations, "truncations": truncations}
        for name, values in (given | {"action_masks()": masks}).items():
            if not isinstance(values, Mapping):
                raise ContractError(
                    f"the game gave a {type(values).__name__} as its {name}, but must give a dictionary; "
                    "return one entry for each agent"
                )
        for agent in self.env.possible_agents:
            reward, terminated, truncated = checked_outcome(
                rewards.get(agent, 0.0), terminations.get(agent, False), truncations.get(agent, False)
            )
            truncated = truncated or (out_of_time and agent in playing)
            over, info = terminated or truncated, infos.get(agent) or {}
            live = agent in playing and not over
            if live and agent not in obs:
                raise ContractError(
                    f"the game gave no observation for {agent}, who is still among its agents; "
                    "return one, or take the agent out of self.agents"
                )
            seen = observe(self._spec, obs[agent], info, masks.get(agent)) if agent in obs else self._blank
            rows.append(AgentStep(seen, reward, terminated, truncated, live, info if over else None))
        return rows
