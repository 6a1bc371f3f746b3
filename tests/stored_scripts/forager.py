"""A Gymnasium environment of one's own: walk to the food on a small grid. Its id is `forager:Forager-v0`."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
STEP_COST = 0.02


class Forager(gymnasium.Env):
    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 5}

    def __init__(self, size: int = 8, render_mode: str | None = None) -> None:
        self.size, self.render_mode = size, render_mode
        self.observation_space = spaces.Box(0, 255, (size, size, 3), np.uint8)
        self.action_space = spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        cells = self.np_random.choice(self.size**2, 2, replace=False)
        self.position, self.food = np.column_stack(np.divmod(cells, self.size))
        return self._picture(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.position = np.clip(self.position + MOVES[action], 0, self.size - 1)
        fed = bool((self.position == self.food).all())
        return self._picture(), 1.0 if fed else -STEP_COST, fed, False, {}

    def render(self) -> np.ndarray:
        return self._picture().repeat(24, 0).repeat(24, 1)

    def _picture(self) -> np.ndarray:
        picture = np.zeros((self.size, self.size, 3), np.uint8)
        picture[*self.position, 0] = picture[*self.food, 1] = 255
        return picture


gymnasium.register("Forager-v0", Forager, max_episode_steps=40)
