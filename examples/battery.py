"""The tutorial's environment: a battery that buys and sells electricity, at the hourly prices in a DataFrame.

cleanjax ppo --env-id examples.battery:make_env --eval-every 20k --eval-env-kwargs split=test
"""

from typing import Any

import gymnasium
import numpy as np
import pandas as pd
from gymnasium import spaces

CAPACITY, HOURS, EFFICIENCY = 4, 48, 0.9


class Battery(gymnasium.Env):
    """An episode is two days. In each hour the battery sells one unit, waits, or buys one."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,))
    action_space = spaces.Discrete(3)

    def __init__(self, table: pd.DataFrame) -> None:
        self.prices, self.angles = table["price"].to_numpy(), table.index.hour.to_numpy() * np.pi / 12

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.start = self.now = self.np_random.integers(len(self.prices) - HOURS)
        self.charge, self.profit = 0, 0.0
        return self.observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        bought = int(action) - 1
        reward = -bought * self.prices[self.now] * (EFFICIENCY if bought < 0 else 1)
        self.now, self.charge, self.profit = self.now + 1, self.charge + bought, self.profit + reward
        # The market goes on after two days, so this is a time limit and not a true ending.
        return self.observe(), reward, False, self.now - self.start == HOURS, {"is_success": self.profit > 0}

    def action_masks(self) -> list[bool]:
        return [self.charge > 0, True, self.charge < CAPACITY]

    def observe(self) -> np.ndarray:
        angle = self.angles[self.now]
        return np.array([self.prices[self.now], np.sin(angle), np.cos(angle), self.charge], np.float32)


def load_prices() -> pd.DataFrame:
    """A made-up year with a peak each evening. Yours would come from `pd.read_csv`."""
    hours = pd.date_range("2025-01-01", "2025-12-31 23:00", freq="h")
    daily = 30 * np.cos((hours.hour.to_numpy() - 18) * np.pi / 12)
    return pd.DataFrame({"price": 80 + daily + np.random.default_rng(0).normal(0, 10, len(hours))}, hours)


def make_env(split: str = "train") -> Battery:
    table = load_prices()
    return Battery({"train": table[:"2025-09"], "test": table["2025-10":]}[split])
