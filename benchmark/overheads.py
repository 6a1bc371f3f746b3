"""What an evaluation, metrics in `info`, masks and frame stacks cost, beyond the environment's own work.

python benchmark/overheads.py
"""

import tempfile
import time
from collections import defaultdict
from statistics import median
from typing import Any

import gymnasium
import numpy as np
import tyro
from own_envs import EPISODE_STEPS, MOVES, Herd
from own_work import time_bare

import cleanjax

EVALUATIONS, EVALUATION_EPISODES, FRAMES = 10, 10, 4


class ReportingHerd(Herd):
    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        obs, reward, terminated, truncated, _ = super().step(action)
        return obs, reward, terminated, truncated, {"is_success": reward > -0.1, "distance": -reward}


class MaskedHerd(Herd):
    """The dog may not stand still. The mask is constant, so that the environment spends no time on it."""

    legal = np.arange(len(MOVES)) > 0

    def action_masks(self) -> np.ndarray:
        return self.legal


class WideHerd(Herd):
    """Its observation is as large as a stack, so that the network is the same."""

    observation_space = gymnasium.spaces.Box(0.0, 1.0, (FRAMES * 16,), np.float32)

    def observe(self) -> np.ndarray:
        return self.places.repeat(FRAMES)


def seconds_to_train(env: type[Herd], steps: int, **settings: Any) -> float:
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        cleanjax.train(env, total_timesteps=steps, run_dir=folder, quiet=True, **settings)
        return time.monotonic() - start


def main(steps: int = 500_000, repeats: int = 5) -> None:
    """Times whole calls of `cleanjax.train` with PPO's defaults, in alternating runs that compile nothing."""
    evaluations = {"eval_every": steps // EVALUATIONS, "eval_episodes": EVALUATION_EPISODES}
    runs: dict[str, tuple[type[Herd], dict[str, Any]]] = {
        "Evaluations": (Herd, evaluations),
        "Metrics in info": (ReportingHerd, {}),
        "plain": (Herd, {}),
        "A mask": (MaskedHerd, {}),
        "wide": (WideHerd, {}),
        "A frame stack": (Herd, {"frame_stack": FRAMES}),
    }
    for env, settings in runs.values():
        seconds_to_train(env, 4096, **settings)
    seconds = defaultdict(list)
    for _ in range(repeats):
        for name, (env, settings) in runs.items():
            seconds[name].append(seconds_to_train(env, steps, **settings))

    own_steps = EVALUATIONS * EVALUATION_EPISODES * EPISODE_STEPS / time_bare({"env": "Herd"}, 2)
    seconds["Evaluations"] = [each - own_steps for each in seconds["Evaluations"]]
    baselines = {"Evaluations": "plain", "Metrics in info": "plain", "A mask": "plain", "A frame stack": "wide"}
    print("| Feature | Seconds | Without it | Cost | In each round |\n|---|---|---|---|---|")
    for name, baseline in baselines.items():
        costs = np.divide(seconds[name], seconds[baseline]) - 1
        times = f"{median(seconds[name]):.1f} | {median(seconds[baseline]):.1f}"
        print(f"| {name} | {times} | {median(costs):+.0%} | {', '.join(f'{cost:+.0%}' for cost in costs)} |")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
