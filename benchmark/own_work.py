"""Steps per second on environments that are written in Python, and with recurrent cores, beside the peers.

python benchmark/own_work.py --sample-factory PATH/TO/ITS/python --stable-baselines3 PATH/TO/ITS/python
"""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import own_envs
import tyro
from timing import SAMPLE_FACTORY_HOOK, Contenders, compare, rate, time_cleanjax, time_peer

from cleanjax.limits import usable_cores

HERE = Path(__file__).absolute().parent
SIZES = {"num_envs": 16, "num_steps": 32, "num_minibatches": 4, "update_epochs": 4}
VECTORS = SIZES | {"env": "Herd", "images": False, "separate_critic": True}
IMAGES = SIZES | {"env": "DrawnHerd", "images": True, "separate_critic": False}
# Sample Factory cannot train a recurrent core with a separate critic.
RECURRENT_VECTORS = VECTORS | {"separate_critic": False, "recurrent_size": 128}
WORK = {
    "vectors": VECTORS,
    "images": IMAGES,
    "stalls": VECTORS | {"env": "StallingHerd"},
    "gru": RECURRENT_VECTORS | {"recurrent": "gru"},
    "lstm": RECURRENT_VECTORS | {"recurrent": "lstm"},
    "gru-images": IMAGES | {"recurrent": "gru", "recurrent_size": 512},
    "lstm-images": IMAGES | {"recurrent": "lstm", "recurrent_size": 512},
}
LIKE_THE_PEERS = (
    "--optimizer adam --precision float32 --no-normalize-obs --no-normalize-value --no-layer-norm --no-stagger "
    "--adaptive-lr-kl None"
)
FOR_VECTORS = "--hiddens 64 64 --activation tanh --log-frequency 10"
FOR_IMAGES = "--network nature --hiddens 512 --activation relu"


@dataclass(frozen=True)
class Options:
    workloads: tuple[Literal[tuple(WORK)], ...] = tuple(WORK)
    sample_factory: Path | None = None
    """The Python of an environment that has Sample Factory."""
    stable_baselines3: Path | None = None
    """The Python of an environment that has Stable-Baselines3."""
    seconds: float = 10.0
    """How long each measurement lasts."""
    repeats: int = 3
    """The rounds. Each has one run of everything, and the table shows medians."""


def our_flags(work: dict) -> str:
    sizes = " ".join(f"--{name}={value}" for name, value in work.items() if name not in ("env", "images"))
    network = FOR_IMAGES if work["images"] else FOR_VECTORS
    return f"ppo --env-id own_envs:{work['env']} {sizes} {LIKE_THE_PEERS} {network}"


def time_bare(work: dict, seconds: float) -> float:
    """One environment in a plain loop, with random actions."""
    env = getattr(own_envs, work["env"])()
    actions = np.random.default_rng(0).integers(env.action_space.n, size=own_envs.EPISODE_STEPS)

    def stepped() -> Iterator[int]:
        for episodes in itertools.count():
            yield episodes * len(actions)
            env.reset()
            for action in actions:
                env.step(action)

    return rate(stepped(), seconds)


def contenders(options: Options) -> Contenders:
    ours = partial(time_cleanjax, seconds=options.seconds, environ={"PYTHONPATH": str(HERE)})
    table: Contenders = {}
    for name in options.workloads:
        work, flags = WORK[name] | {"cores": usable_cores()}, our_flags(WORK[name])
        peers = [("Sample Factory", options.sample_factory, mode) for mode in ("serial", "async")]
        table[name] = {"cleanjax": partial(ours, flags)}
        if "recurrent" not in work:
            # Environments that only wait need no core.
            workers = work["num_envs"] if name == "stalls" else usable_cores()
            table[name] |= {
                f"cleanjax, {workers} workers": partial(ours, f"{flags} --env-workers {workers}"),
                "cleanjax, acting alone": partial(ours, f"{flags} --sampler-only"),
                "one bare environment": partial(time_bare, work, options.seconds),
            }
            peers += [("Stable-Baselines3", options.stable_baselines3, mode) for mode in ("dummy", "subproc")]
        for peer, python, mode in peers:
            if python:
                command = [str(python.absolute()), str(HERE / "torch_peers.py"), peer, mode, json.dumps(work)]
                hook = SAMPLE_FACTORY_HOOK if peer == "Sample Factory" else ""
                table[name][f"{peer}, {mode}"] = partial(time_peer, command, options.seconds, hook)
    return table


if __name__ == "__main__":
    chosen = tyro.cli(Options, description=__doc__)
    compare(contenders(chosen), chosen.repeats)
