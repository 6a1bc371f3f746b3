"""Environments as users write them, in Python and NumPy. They need only Gymnasium, so every peer can load them."""

import time
from typing import Any

import gymnasium
import numpy as np

EPISODE_STEPS = 200
MOVES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]], np.float32)


class Herd(gymnasium.Env):
    """A dog follows seven wandering sheep, and sees where everybody is."""

    observation_space = gymnasium.spaces.Box(0.0, 1.0, (16,), np.float32)
    action_space = gymnasium.spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.places, self.steps = self.np_random.random((8, 2), np.float32), 0
        return self.observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.places[0] += 0.05 * MOVES[action]
        self.places[1:] += 0.01 * self.np_random.standard_normal((7, 2), np.float32)
        self.places = self.places.clip(0, 1)
        self.steps += 1
        distance = float(np.linalg.norm(self.places[1:] - self.places[0], axis=1).min())
        return self.observe(), -distance, False, self.steps == EPISODE_STEPS, {}

    def observe(self) -> np.ndarray:
        return self.places.flatten()


class DrawnHerd(Herd):
    """The same, seen from above."""

    observation_space = gymnasium.spaces.Box(0, 255, (84, 84, 3), np.uint8)

    def observe(self) -> np.ndarray:
        image = np.full((84, 84, 3), 40, np.uint8)
        for animal, (row, column) in enumerate((self.places * 80).astype(int)):
            image[row : row + 4, column : column + 4] = (255, 255, 255) if animal else (255, 0, 0)
        return image


class StallingHerd(Herd):
    """It waits 1 ms for a simulator in most steps, and 100 ms in one step of 50."""

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        time.sleep(0.1 if self.np_random.random() < 1 / 50 else 0.001)
        return super().step(action)
