"""Watches the resident memory of two long runs, side by side: one with many small updates, one with images.

python benchmark/memory.py
"""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import tyro

RUNS = {"CartPole": "ppo --env-id CartPole-v1", "Qbert": "ppo --env-id Qbert-v5 --preset fast"}
PERIODS = 6


def main(minutes: float = 60.0) -> None:
    limits = f"--total-timesteps 1e10 --train-for-seconds {minutes * 60} --checkpoint-every-seconds 60"
    with tempfile.TemporaryDirectory() as scratch:
        processes = {
            name: psutil.Popen(
                [sys.executable, "-m", "cleanjax", *f"{flags} {limits} --run-dir {name}".split()],
                cwd=scratch,
                stdout=subprocess.DEVNULL,
            )
            for name, flags in RUNS.items()
        }
        resident: dict[str, list[int]] = {name: [] for name in RUNS}
        while all(process.poll() is None for process in processes.values()):
            for name, process in processes.items():
                resident[name].append(process.memory_info().rss)
            time.sleep(1)
        print(f"| Run | Updates | Most MB in each {minutes / PERIODS:g} minutes |\n|---|---|---|")
        for name, process in processes.items():
            if process.wait():
                raise SystemExit(f"the run on {name} failed")
            updates = json.loads(Path(scratch, name, "summary.json").read_text())["updates"]
            edges = [len(resident[name]) * period // PERIODS for period in range(PERIODS + 1)]
            peaks = [max(resident[name][start:stop]) for start, stop in itertools.pairwise(edges)]
            print(f"| {name} | {updates:,} | {', '.join(f'{peak / 1e6:,.0f}' for peak in peaks)} |")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
