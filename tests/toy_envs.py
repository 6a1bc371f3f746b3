"""Tiny environments whose right answers are known."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Constant(gymnasium.Env):
    """Pays `reward` at every step, until a time limit. From step `fault_at` of its life on, it has a `fault`."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def __init__(self, limit=10, reward=1.0, fault=None, fault_at=20):
        self.limit, self.reward, self.fault, self.fault_at, self.age = limit, reward, fault, fault_at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.time, self.age = self.time + 1, self.age + 1
        fault = self.fault if self.age >= self.fault_at else None
        if fault:
            Path(f"{os.getpid()}.pid").touch()
        if fault == "raise":
            raise ZeroDivisionError("the simulator broke")
        if fault == "hang":
            time.sleep(1000)
        if fault == "die":
            os._exit(7)
        obs = np.full(1, np.nan if fault == "observation" else 1, np.float32)
        return obs, np.nan if fault == "reward" else self.reward, False, self.time == self.limit, {}


class LuckyStart(Constant):
    """One-step episodes, of which only the first pays."""

    def step(self, action):
        self.age += 1
        return np.ones(1, np.float32), 1000.0 * (self.age == 1), True, False, {}


class ShortOrLong(Constant):
    """The copies that are seeded take turns at episodes of 10 and of 100 steps."""

    seeded = 0

    def reset(self, *, seed=None, options=None):
        if seed:
            self.limit = (10, 100)[ShortOrLong.seeded % 2]
            ShortOrLong.seeded += 1
        return super().reset(seed=seed)


class Bandit(Constant):
    def step(self, action):
        return np.ones(1, np.float32), float(action == 1), True, False, {}


class Recall(gymnasium.Env):
    """Shows a cue, and asks for it three blank steps later. Without memory the best mean is 0.5."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.time += 1
        over = self.time == 4
        return 3 if self.time == 3 else 2, float(over and action == self.cue), over, False, {}


class Masked(gymnasium.Env):
    """Pays for the highest legal action, and raises on an illegal one."""

    action_space = spaces.Discrete(4)

    def __init__(self, where="observation"):
        self.in_info, view = where == "info", spaces.MultiBinary(4)
        self.observation_space = view if self.in_info else spaces.Dict(action_mask=view, view=view)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = self.np_random.permutation(np.array([1, 1, 0, 0], np.int8))
        if self.in_info:
            return self.mask, {"action_mask": self.mask}
        return {"action_mask": self.mask, "view": self.mask}, {}

    def step(self, action):
        assert self.mask[action], "a masked action was taken"
        reward = float(action == np.flatnonzero(self.mask)[-1])
        obs, info = self.reset()
        return obs, reward, True, False, info


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


OBSERVATIONS = {
    "vector": spaces.Box(-5, 5, (3,), np.float64),
    "first": image(3, 26, 30),
    "last": image(26, 30, 1),
    "discrete": spaces.Discrete(5, start=-2),
    "nested": spaces.Dict(
        {"camera/left": image(24, 24), "rest": spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)])}
    ),
    "text": spaces.Dict(mission=spaces.Text(5)),
}
ACTIONS = {
    "discrete": spaces.Discrete(3, start=5),
    "multi": spaces.MultiDiscrete([2, 5], start=[0, -1]),
    "binary": spaces.MultiBinary(3),
    "box": spaces.Box(np.float32([2, -np.inf]), np.float32([3, np.inf])),
    "tuple": spaces.Tuple([spaces.Box(-0.1, 0.3, (2, 2)), spaces.Discrete(4), spaces.MultiBinary(2)]),
    "sequence": spaces.Sequence(spaces.Discrete(2)),
}


class Shapes(gymnasium.Env):
    """Random observations from any space. Raises on an action that is outside its space."""

    def __init__(self, sees="vector", does="discrete"):
        self.observation_space = OBSERVATIONS[sees]
        self.action_space = ACTIONS[does]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation_space.sample(), 1.0, self.np_random.random() < 0.3, False, {}


class Relay(ParallelEnv):
    """Agent i is paid for repeating a cue, and leaves after i + 1 steps. The best mean return is 2."""

    def __init__(self):
        self.possible_agents, self.metadata = ["a", "b", "c"], {}

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        return self._cues(), {}

    def step(self, actions):
        assert list(actions) == self.agents, "an agent that has left was asked to act"
        rewards = {agent: float(actions[agent] == self.cues[agent]) for agent in self.agents}
        cues, leaving = self._cues(), self.agents.pop(0)
        return cues, rewards, {agent: agent == leaving for agent in cues}, dict.fromkeys(cues, False), {}

    def _cues(self):
        self.cues = {agent: int(self.rng.integers(2)) for agent in self.agents}
        return self.cues


def parallel_env():
    return Relay()


gymnasium.register("Constant-v0", Constant)


class SlowToClose(Constant):
    def close(self):
        if self.age:
            time.sleep(0.25)
            Path(f"{id(self)}.closed").touch()


class Chatty(Constant):
    def step(self, action):
        print("a step", flush=True)
        return super().step(action)


class Lottery(Constant):
    """Pays -1 a step, for 5 or 95 steps by chance. The mean return is -50, and the first episodes to end have -5."""

    def reset(self, *, seed=None, options=None):
        obs, info = super().reset(seed=seed)
        self.limit, self.reward = self.np_random.choice([5, 95]), -1.0
        return obs, info


class Target(gymnasium.Env):
    """Pays minus the squared distance between a continuous action and what is seen. Guessing zero gives -1/3."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.goal, {}

    def step(self, action):
        return self.goal, -float((action - self.goal)[0] ** 2), True, False, {}


class BrightSide(gymnasium.Env):
    """Asks which half of a picture has a spot. Chance gives 0.5."""

    observation_space, action_space = spaces.Box(0, 255, (36, 36, 1), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, picture = int(self.np_random.integers(2)), np.zeros((36, 36, 1), np.uint8)
        row, column = self.np_random.integers(12, size=2) * (2, 1) + (0, 18 * self.side)
        picture[row : row + 6, column : column + 6] = 255
        return picture, {}

    def step(self, action):
        return np.zeros((36, 36, 1), np.uint8), float(action == self.side), True, False, {}


class Echo(gymnasium.Env):
    """Pays `pay` for repeating a cue of size `unit`, four times. Only the critic is meant to see the secret."""

    action_space = spaces.Discrete(2)

    def __init__(self, unit=1.0, pay=1.0, secret=False):
        self.unit, self.pay, self.secret, cue = unit, pay, secret, spaces.Box(-np.inf, np.inf, (1,))
        self.observation_space = spaces.Dict(state=cue, privileged_state=cue) if secret else cue

    def _see(self):
        self.cue = int(self.np_random.integers(2))
        cue = np.float32([self.cue * self.unit])
        return {"state": np.zeros(1, np.float32), "privileged_state": cue} if self.secret else cue

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.right = 0
        return self._see(), {}

    def step(self, action):
        right, self.time = action == self.cue, self.time + 1
        self.right += right
        info = {"is_success": self.right == 4, "distance": 0.5, "note": "text"}
        return self._see(), self.pay * right, self.time == 4, False, info


class Teams(Relay):
    """Its agents are in two teams."""

    def __init__(self):
        super().__init__()
        self.possible_agents = ["red_0", "blue_0", "blue_1"]

    def step(self, actions):
        obs, rewards, *rest = super().step(actions)
        return obs, dict.fromkeys(rewards, 1.0), *rest
