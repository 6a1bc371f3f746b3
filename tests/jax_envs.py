"""Tiny environments in JAX, as users write them for gymnax, Pgx and Gymnasium, whose right answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pgx
from flax import struct
from gymnasium import spaces as gymnasium_spaces
from gymnasium.experimental.functional import FuncEnv
from gymnax.environments import environment, spaces
from pgx._src.struct import dataclass


@struct.dataclass
class ClockState(environment.EnvState):
    draw: float


@struct.dataclass
class ClockParams(environment.EnvParams):
    max_steps_in_episode: int = 5
    ends_at: int = 1000
    pay: float = 1.0
    nan_at: int = 1000


class Clock(environment.Environment):
    """Shows the time and the episode's own random number. It merges its time limit into `done`."""

    def __init__(self, width=2):
        self.width = width

    @property
    def default_params(self):
        return ClockParams()

    def reset_env(self, key, params):
        state = ClockState(time=0, draw=jax.random.uniform(key))
        return jnp.array([0.0, state.draw]), state

    def step_env(self, key, state, action, params):
        state = state.replace(time=state.time + 1)
        done = (state.time >= params.max_steps_in_episode) | (state.time >= params.ends_at)
        obs = jnp.array([jnp.where(state.time == params.nan_at, jnp.nan, state.time), state.draw])
        return obs, state, params.pay, done, {"is_success": done, "cost": {"fuel": 0.5}, "discount": 1.0}

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(0, 1000, (self.width,))


class Branching(Clock):
    def step_env(self, key, state, action, params):
        return super().step_env(key, state, action, params if action else params.replace(pay=0.0))


@dataclass
class PickState(pgx.State):
    current_player: int
    observation: jax.Array
    rewards: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    legal_action_mask: jax.Array
    _step_count: int

    @property
    def env_id(self):
        return "pick"


class Pick(pgx.Env):
    """Pays 1 for the highest legal action. Pgx charges 1 for an illegal one."""

    id, version, num_players = "pick", "v0", 1

    def _init(self, key):
        mask = jax.random.permutation(key, jnp.array([True, True, False, False]))
        return PickState(jnp.int32(0), mask, jnp.zeros(1), jnp.bool_(False), jnp.bool_(False), mask, jnp.int32(0))

    def _step(self, state, action, key):
        highest = 3 - jnp.argmax(state.legal_action_mask[::-1])
        return state.replace(rewards=jnp.float32([action == highest]), terminated=jnp.bool_(True))

    def _observe(self, state, player_id):
        return state.observation


class Recall(FuncEnv):
    """Shows a cue, and asks for it three blank steps later. Its state holds a typed key and an infinity."""

    observation_space, action_space = gymnasium_spaces.Discrete(4), gymnasium_spaces.Discrete(2)

    def initial(self, rng):
        return {"cue": jax.random.bernoulli(rng), "time": 0, "key": jax.random.key(0), "far": np.inf}

    def transition(self, state, action, rng):
        return state | {"time": state["time"] + 1}

    def observation(self, state, rng):
        return jnp.where(state["time"] == 0, state["cue"], jnp.where(state["time"] == 3, 3, 2))

    def reward(self, state, action, next_state, rng):
        return (next_state["time"] == 4) & (action == state["cue"])

    def terminal(self, state, rng):
        return state["time"] == 4


class Falling(Recall):
    """Its state starts as integers, of which the second becomes a float only in the second step."""

    observation_space = gymnasium_spaces.Box(-np.inf, np.inf, ())

    def initial(self, rng):
        return {"speed": 0, "depth": 0, "time": 0, "cue": 0}

    def transition(self, state, action, rng):
        return state | {"speed": state["speed"] + 0.25, "depth": state["depth"] + state["speed"]}

    def observation(self, state, rng):
        return state["depth"]


class Overflowing(Recall):
    observation_space = gymnasium_spaces.Discrete(3)
