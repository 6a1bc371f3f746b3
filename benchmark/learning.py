"""How well the defaults learn: a suite of tasks, each beside the score of a PPO that was tuned for it.

    python benchmark/learning.py --workers 2
    python benchmark/learning.py --algorithm impala --seeds 100 --tasks Hopper-v4 --flags "--gamma 0.98"

It also takes the flags of `python -m cleanjax.benchmark`, and the same command goes on after a stop.
"""

import argparse
import json
import shlex
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import cleanjax
from cleanjax.benchmark import Experiment, RunDescription, run, runner_argparser
from cleanjax.benchmark.plan.options import SweepOptions


class Task(NamedTuple):
    steps: str
    bar: float | None = None


# The bars are the scores of the Stable-Baselines3 Zoo's PPO (Raffin 2020), unless a comment says otherwise.
SUITE = {
    "Acrobot-v1": Task("500k", -74),
    "MountainCar-v0": Task("500k", -110),
    "Pendulum-v1": Task("100k", -172),
    "LunarLander-v3": Task("1M", 242),
    "LunarLanderContinuous-v3": Task("1M", 271),
    "HalfCheetah-v4": Task("1M", 5819),
    "Swimmer-v4": Task("1M", 282),
    # Tianshou's PPO (Weng et al. 2022, JMLR 23:267).
    "Hopper-v4": Task("1M", 2609),
    "Walker2d-v4": Task("1M", 3589),
    "Ant-v4": Task("1M", 3258),
    # Gymnasium's threshold.
    "FrozenLake-v1": Task("500k", 0.7),
    # Our own, for a policy that does what the task is about.
    "Humanoid-v4": Task("1M", 4000),
    "CartpoleSwingup-v1": Task("1M", 800),
    "Taxi-v3": Task("500k", 7),
    "MiniGrid-DoorKey-8x8-v0": Task("2M", 0.8),
}
# Never tune on these. They show whether the defaults carry over to a new task.
HELD_OUT = {
    "BipedalWalker-v3": Task("1M"),
    "Pusher-v4": Task("1M"),
    "WalkerWalk-v1": Task("1M"),
    "FrozenLake8x8-v1": Task("500k"),
    "MiniGrid-LavaCrossingS9N1-v0": Task("2M"),
}
# These bars only tell learning from none.
SHORT = {
    "Acrobot-v1": Task("100k", -120),
    "Pendulum-v1": Task("100k", -500),
    "Taxi-v3": Task("200k", -100),
}
SETS = {"suite": SUITE, "held-out": HELD_OUT, "short": SHORT}
EPISODES = 100


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        parents=[runner_argparser()],
        add_help=False,
    )
    parser.add_argument("--algorithm", choices=["ppo", "impala", "appo"], default="ppo")
    parser.add_argument("--set", choices=SETS, default="suite", help="short fails if a task misses its bar")
    parser.add_argument("--tasks", nargs="+", metavar="ID", help="only these of the set")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3], help="tune on seeds from 100 up")
    parser.add_argument("--flags", type=shlex.split, default=[], help="more flags for every run, in quotes")
    args = parser.parse_args()
    if unknown := set(args.tasks or ()) - SETS[args.set].keys():
        parser.error(f"--set {args.set} has no {min(unknown)}; it has {', '.join(SETS[args.set])}")
    return args


def describe(args: argparse.Namespace, tasks: dict[str, Task]) -> RunDescription:
    command = [sys.executable, "-m", "cleanjax", args.algorithm]
    experiments = [
        Experiment(
            args.algorithm,
            [*command, "--total-timesteps", task.steps, *args.flags],
            [{"env-id": env_id, "seed": seed} for seed in args.seeds],
        )
        for env_id, task in tasks.items()
    ]
    return RunDescription(f"learning-{args.set}", experiments)


def score(folder: Path, env_id: str) -> float:
    # An agent that sees a part of a grid can turn in circles for ever if it never samples.
    return cleanjax.evaluate(folder, episodes=EPISODES, greedy="MiniGrid" not in env_id).mean_return


def print_table(tasks: dict[str, Task], folders: list[Path]) -> int:
    """Returns how many bars are missed."""
    scores, seconds = defaultdict(list), defaultdict(list)
    for folder in folders:
        env_id = json.loads((folder / "config.json").read_text())["settings"]["env_id"]
        scores[env_id].append(score(folder, env_id))
        seconds[env_id].append(json.loads((folder / "summary.json").read_text())["wall_seconds"])
    reached = {env_id: fmean(scores[env_id]) >= task.bar for env_id, task in tasks.items() if task.bar is not None}

    print("| Task | Steps | Each seed | Mean | Bar | Reached | Seconds |\n|---|---|---|---|---|---|---|")
    for env_id, task in tasks.items():
        each = ", ".join(f"{value:.4g}" for value in scores[env_id])
        bar = f"{task.bar} | {'yes' if reached[env_id] else 'no'}" if env_id in reached else " | "
        print(
            f"| {env_id} | {task.steps} | {each} | {fmean(scores[env_id]):.4g} | {bar} | {fmean(seconds[env_id]):.0f} |"
        )
    total = sum(map(fmean, seconds.values()))
    print(f"\n{sum(reached.values())} of {len(reached)} bars are reached. One seed of all tasks takes {total:.0f} s.")
    return len(reached) - sum(reached.values())


def main() -> int:
    args = parse_args()
    tasks = {env_id: task for env_id, task in SETS[args.set].items() if env_id in (args.tasks or [env_id])}
    description = describe(args, tasks)
    status = run(description, args)
    if status or args.dry_run or args.smoke_test or args.slurm_detach or args.max_parallel == 0:
        return status
    options = SweepOptions.resolve(description.options, args)
    runs = description.plan_runs(options.sweep_folder(options.name or description.name))
    missed = print_table(tasks, [each.folder for each in runs])
    return int(args.set == "short" and missed > 0)


if __name__ == "__main__":
    sys.exit(main())
