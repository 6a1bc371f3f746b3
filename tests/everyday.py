"""Small environments written the way people write them, and a way to play them without a policy."""

import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from cleanjax.envs.catalogue import open_envs


def act(spec, step):
    """The last legal option of every choice, and the middle of every continuous range."""
    rows, choices = len(step.live), spec.spaces.choices
    masks = [array for part, array in zip(spec.spaces.observation, step.obs, strict=True) if part.kind == "mask"]
    legal = masks[0].reshape(rows, -1) if masks else np.ones((rows, sum(choices)), bool)
    chosen = [
        (options * np.arange(options.shape[1])).argmax(1) for options in np.split(legal, np.cumsum(choices), 1)[:-1]
    ]
    return spec.spaces.decode(np.column_stack([*chosen, np.zeros((rows, spec.spaces.continuous_size))]))


def play(spec, steps, seeds=(1, 2), workers=0):
    """The reset's answer, and that of each step."""
    with closing(open_envs(spec, seeds, workers)) as batch:
        played = [batch.recv()]
        for _ in range(steps):
            batch.send(act(spec, played[-1]))
            played.append(batch.recv())
    return played


def observed(steps):
    """The first part of the observation, as `[steps, rows, ...]`."""
    return np.array([step.obs[0] for step in steps])


class Signal(gymnasium.Env):
    """Shows a signal, and pays for repeating it, `length` times."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)

    def __init__(self, length=4):
        self.length = length

    def draw(self):
        return self.np_random.uniform()

    def observe(self):
        self.signal = self.draw()
        return np.float32([self.signal])

    def info(self):
        return {}

    def pay(self, action):
        return float(action == (self.signal > 0.5))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), self.info()

    def step(self, action):
        reward, self.time = self.pay(action), self.time + 1
        return self.observe(), reward, self.time == self.length, False, self.info()


def make_signal(length=3):
    return gymnasium.wrappers.TimeLimit(Signal(1000), length)


gymnasium.register("ShortSignal-v0", Signal, max_episode_steps=3, kwargs={"length": 1000})


class Showing(Signal):
    """Declares `space`, and shows `value` whatever that is."""

    def __init__(self, space, value=None):
        super().__init__()
        self.observation_space, self.value, self.signal = space, value, 0

    def observe(self):
        return self.observation_space.sample() if self.value is None else self.value


class Answering(Signal):
    """Its `step` returns what `edit` makes of the right answer."""

    def __init__(self, edit):
        super().__init__()
        self.edit = edit

    def step(self, action):
        return self.edit(*super().step(action))


class Meeting(Signal):
    """Its step ends only while another thread is in one too."""

    def __init__(self, barrier):
        super().__init__()
        self.barrier = barrier

    def pay(self, action):
        return self.barrier.wait()


class Lamp(Signal):
    """The left or the right half of the picture is lit; say which."""

    def __init__(self, dtype="uint8"):
        super().__init__()
        self.observation_space = spaces.Box(0, 255, (40, 40, 3), np.dtype(dtype))

    def observe(self):
        self.signal = self.draw()
        image = np.full((40, 40, 3), 90, self.observation_space.dtype)
        image[:, slice(20, 40) if self.signal > 0.5 else slice(20)] = 255
        return image


class Report(Signal):
    def info(self):
        results = {"is_success": np.bool_(self.time == self.length), "cost": {"fuel": np.array(0.5), "time": self.time}}
        return results | {"note": "text", "path": np.zeros(3), "gap": np.nan, "nothing": None, "_hidden": 1}


class Configured(Signal):
    def __init__(self, config):
        super().__init__()
        self.config = config

    def draw(self):
        return 10 * self.config["lanes"] + self.config["cars"]


gymnasium.register("Configured-v0", Configured, kwargs={"config": {"lanes": 2, "cars": 3}})


class Unseeded(Signal):
    """Never passes the seed on."""

    def __init__(self, draws_from):
        super().__init__()
        self.draws_from, self.rng, self.legacy = draws_from, np.random.default_rng(), np.random.RandomState()

    def draw(self):
        if self.draws_from == "space":
            return self.observation_space.sample()[0]
        return getattr(self, self.draws_from).uniform()

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.observe(), {}


class Restricted(Signal):
    """Two choices, whose legal options change with every step. Raises on an illegal one."""

    def __init__(self, where, form="tuple"):
        super().__init__()
        self.where, self.form = where, form
        choices = spaces.Discrete(4), spaces.Discrete(3)
        self.action_space = spaces.MultiDiscrete([4, 3])
        mask = spaces.Tuple([spaces.MultiBinary(4), spaces.MultiBinary(3)])
        if form == "dict":
            self.action_space = spaces.Dict([("move", choices[0]), ("item", choices[1])])
        elif form == "flat":
            mask = spaces.MultiBinary(7)
        if where == "observation":
            self.observation_space = spaces.Dict(action_mask=mask, signal=Signal.observation_space)
        elif where == "method":
            self.action_masks = self.mask

    def mask(self):
        move, item = self.legal
        flat = np.concatenate(self.legal)
        forms = {"tuple": (move, item), "dict": {"item": item, "move": move}, "flat": flat, "list": flat.tolist()}
        return forms[self.form]

    def observe(self):
        self.legal = [self.np_random.permutation(np.int8([1, 1, 0, 0][:options])) for options in (4, 3)]
        signal = super().observe()
        return {"action_mask": self.mask(), "signal": signal} if self.where == "observation" else signal

    def info(self):
        return {} if self.where in ("observation", "method") else {self.where: self.mask()}

    def pay(self, action):
        move, item = (action["move"], action["item"]) if self.form == "dict" else action
        assert self.legal[0][move] and self.legal[1][item], "an illegal action was taken"
        return 1.0


class Chase(ParallelEnv):
    """Two hunters and a prey, which leaves after two steps. The hunters never stop."""

    metadata: ClassVar = {}

    def __init__(self, prey_sees=1):
        self.possible_agents, self.prey_sees = ["hunter_0", "hunter_1", "prey_0"], prey_sees

    def observation_space(self, agent):
        return spaces.Box(0, np.inf, (self.prey_sees if agent == "prey_0" else 1,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def action_masks(self):
        return {agent: [True, agent != "prey_0", False] for agent in self.agents}

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, np.zeros(1)), {}

    def step(self, actions):
        assert all(self.action_masks()[agent][action] for agent, action in actions.items()), "an illegal action"
        self.time += 1
        caught = {agent: agent == "prey_0" and self.time == 2 for agent in actions}
        self.agents = [agent for agent in actions if not caught[agent]]
        obs, infos = (
            dict.fromkeys(actions, np.full(1, self.time)),
            {agent: {"caught": caught[agent]} for agent in actions},
        )
        return obs, dict.fromkeys(actions, 1.0), caught, dict.fromkeys(actions, False), infos


class Simulator(Signal):
    """Leaves its traces in `folder`. Starts two programs if it has `children`, one in a session of its own."""

    def __init__(self, folder, close_seconds=0, stuck=False, children=False, width=1):
        super().__init__()
        self.folder, self.close_seconds, self.stuck, self.children = Path(folder), close_seconds, stuck, children
        self.observation_space, self.stepped = spaces.Box(-1, 1, (width,)), False

    def observe(self):
        return np.resize(super().observe(), self.observation_space.shape)

    def pay(self, action):
        print("stepping", flush=True)
        self.stepped, started = True, []
        if self.children:
            command = [sys.executable, "-c", "import time; time.sleep(300)"]
            started = [subprocess.Popen(command, start_new_session=alone).pid for alone in (False, True)]
        for pid in (*started, os.getpid()):
            (self.folder / f"{pid}.pid").touch()
        if self.stuck:
            # One call into C, which never releases the GIL.
            sum(range(10**15))
        return 0.0

    def close(self):
        if self.stepped:
            time.sleep(self.close_seconds)
            (self.folder / f"{os.getpid()}-{id(self)}.closed").touch()


class Painted(Signal):
    """Like highway-env, it draws nothing under SDL's dummy driver."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 5}

    def render(self):
        if self.render_mode == "rgb_array":
            return np.full((8, 8, 3), 0 if os.environ.get("SDL_VIDEODRIVER") == "dummy" else 200 + self.time, np.uint8)
