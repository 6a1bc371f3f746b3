"""Steps per second beside the peers and bare EnvPool, in alternating runs on one machine.

    python benchmark/speed.py --sample-factory PATH/TO/ITS/python    # a CPU: workloads A, B and C
    python benchmark/speed.py --workloads gpu                        # an accelerator: shares of EnvPool

docs/performance.md says how to install the peers.
"""

import itertools
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Literal

import numpy as np
import tyro
from timing import SAMPLE_FACTORY_HOOK, Contenders, cleanjax, compare, rate, time_cleanjax, time_peer

from cleanjax.limits import usable_cores

A = "ppo --network nature --hiddens 512 --num-envs 8 --num-actor-threads 1"
B = "impala --num-envs 32"
C = "ppo --env-id CartPole-v1 --preset cleanrl --concurrency --log-frequency 10"
PONG = "ppo --env-id Pong-v5 --preset fast --target-return 18 --total-timesteps 2M"
D = {
    "env_id": "gymnax::Breakout-MinAtar",
    "num_envs": 64,
    "num_steps": 128,
    "num_minibatches": 8,
    "update_epochs": 4,
    "activation": "relu",
    "learning_rate": 5e-3,
}
CONTROL = D | {"activation": "tanh", "learning_rate": 2.5e-4}
ON_DEVICE = {
    "C-device": CONTROL | {"env_id": "gymnax::CartPole-v1", "num_envs": 4, "num_minibatches": 4},
    "D": D,
    "freeway": D | {"env_id": "gymnax::Freeway-MinAtar"},
    "E": CONTROL | {"env_id": "playground::CartpoleBalance", "num_envs": 2048, "num_steps": 32},
}
HEAVY_ON_DEVICE = {"craftax": "craftax::Craftax-Classic-Symbolic-v1", "playground": "playground::CartpoleBalance"}
LIKE_THE_JAX_PEERS = (
    "--network mlp --hiddens 64 64 --separate-critic --optimizer adam --ent-coef 0.01 "
    "--no-normalize-obs --no-normalize-value --no-layer-norm --no-stagger --adaptive-lr-kl None "
    "--gamma 0.99 --log-frequency 10"
)
# Where PureJaxRL ends after 10M steps with D's settings, on one seed.
MINATAR_SCORES = {"Breakout": 56, "Asterix": 8.9, "Freeway": 60, "SpaceInvaders": 167}
# The default first. The other may be faster, and may not repeat.
GPU_KERNELS = {
    "cleanjax": {},
    "cleanjax, no autotuning": {"XLA_FLAGS": "--xla_gpu_deterministic_ops=false --xla_gpu_autotune_level=0"},
}

SAMPLE_FACTORY = (
    "-m sf_examples.envpool.atari.train_envpool_atari --env=atari_breakout --device=cpu --num_workers=1 "
    "--worker_num_splits=1 --num_envs_per_worker=1 --num_batches_per_epoch=4 --train_dir=."
)
SAMPLE_FACTORY_MODES = {"serial": "--serial_mode=True --async_rl=False", "async": "--serial_mode=False --async_rl=True"}
SAMPLE_FACTORY_WORK = {
    "A": "--env_agents=8 --rollout=128 --batch_size=256 --num_epochs=4",
    "B": "--env_agents=32 --rollout=20 --batch_size=160 --num_epochs=1 "
    "--encoder_conv_architecture=resnet_impala --encoder_conv_mlp_layers 256",
}


Workload = Literal["A", "B", "C", "float32", "layouts", "pong", "gpu"]
DeviceWorkload = Literal["C-device", "D", "E", "freeway", "craftax", "playground", "minatar", "seeds"]


@dataclass(frozen=True)
class Options:
    workloads: tuple[Literal[Workload, DeviceWorkload], ...] = ("A", "B", "C")
    """float32 adds A and B without bfloat16. layouts is B on two devices and in two processes. C-device, D and
    freeway are on gymnax, and E is on Playground. minatar is the time to PureJaxRL's scores, and seeds is 16 seeds of
    C-device."""
    sample_factory: Path | None = None
    """The Python of an environment that has Sample Factory."""
    modes: tuple[Literal["serial", "async"], ...] = ("serial", "async")
    """Sample Factory's modes; the best counts."""
    cleanrl: str | None = None
    """The command that runs a copy of CleanRL's ppo.py."""
    jax_peers: Path | None = None
    """The Python of an environment that has Rejax, and all that PureJaxRL imports."""
    purejaxrl: Path | None = None
    """The folder that holds PureJaxRL's ppo.py."""
    platform: Literal["gpu", "tpu", "cpu"] = "gpu"
    """What the gpu workload must run on."""
    seconds: float = 20.0
    """How long each measurement lasts."""
    repeats: int = 3
    """The rounds. Each has one run of everything, and the table shows medians."""
    keep: Path | None = None
    """A folder in which to keep the Pong runs."""


def device_flags(work: dict) -> str:
    return " ".join(["ppo", *(f"--{name} {value}" for name, value in work.items()), LIKE_THE_JAX_PEERS])


def run_jax_peer(options: Options, peer: str, work: dict) -> dict[str, float]:
    command = [str(options.jax_peers), str(Path(__file__).with_name("jax_peer.py")), peer, json.dumps(work)]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout.splitlines()[-1])


def time_jax_peer(options: Options, peer: str, work: dict) -> float:
    """Its whole run is one program, so the steps are fixed beforehand."""
    batch = work["num_envs"] * work["num_steps"]
    steps = max(int(options.seconds * 100_000) // batch, 50) * batch
    return steps / run_jax_peer(options, peer, work | {"total_timesteps": steps})["training"]


def time_envpool(env_id: str, envs: int, seconds: float) -> float:
    import envpool

    pool = envpool.make_gymnasium(env_id, num_envs=envs, num_threads=usable_cores())
    pool.reset()
    rng = np.random.default_rng(0)

    def stepped() -> Iterator[int]:
        for step in itertools.count():
            pool.step(rng.integers(pool.action_space.n, size=envs))
            yield step * envs

    return rate(stepped(), seconds / 4)


def finish(flags: str, folder: Path | None = None, environ: dict[str, str] | None = None) -> tuple[float, dict]:
    """The seconds from a process's start to its end, and its summary."""
    with tempfile.TemporaryDirectory() as scratch:
        start = time.monotonic()
        subprocess.run(
            cleanjax(flags, folder or scratch), check=True, stdout=subprocess.DEVNULL, env=os.environ | (environ or {})
        )
        return time.monotonic() - start, json.loads(Path(folder or scratch, "summary.json").read_text())


def contenders(options: Options) -> Contenders:
    seconds, wanted = options.seconds, options.workloads
    ours, breakout = partial(time_cleanjax, seconds=seconds), partial(time_envpool, "Breakout-v5", seconds=seconds)
    table: Contenders = defaultdict(dict)
    for name, flags, envs in (("A", A, 8), ("B", B, 32)):
        if name in wanted:
            table[name] = {"cleanjax": partial(ours, flags), "bare EnvPool": partial(breakout, envs)}
            if "float32" in wanted:
                table[name]["cleanjax, float32"] = partial(ours, f"{flags} --precision float32")
            for mode in options.modes if options.sample_factory else ():
                words = f"{SAMPLE_FACTORY} {SAMPLE_FACTORY_MODES[mode]} {SAMPLE_FACTORY_WORK[name]}".split()
                command = [str(options.sample_factory and options.sample_factory.absolute()), *words]
                table[name][f"Sample Factory, {mode}"] = partial(time_peer, command, seconds, SAMPLE_FACTORY_HOOK)
    if "C" in wanted:
        table["C"]["cleanjax"] = partial(ours, C)
        if options.cleanrl:
            table["C"]["CleanRL"] = partial(time_peer, shlex.split(options.cleanrl), seconds)
    for name in ON_DEVICE.keys() & wanted:
        table[name]["cleanjax"] = partial(ours, device_flags(ON_DEVICE[name]))
        for label, peer in {"Rejax": "rejax", "PureJaxRL": options.purejaxrl}.items() if options.jax_peers else ():
            if peer and (label == "Rejax" or name != "E"):
                table[name][label] = partial(time_jax_peer, options, str(peer), ON_DEVICE[name])
    for name in HEAVY_ON_DEVICE.keys() & wanted:
        table[name]["cleanjax"] = partial(ours, f"ppo --env-id {HEAVY_ON_DEVICE[name]}")
        table[name]["bare environment"] = partial(time_bare_device, HEAVY_ON_DEVICE[name], 64, seconds)
    if "layouts" in wanted:
        table["B"] |= {
            "cleanjax": partial(ours, B),
            "2 learner devices": partial(ours, f"{B} --learner-device-ids 0 1"),
            "2 processes": partial(ours, f"{B} --num-actor-threads 1", processes=2),
        }
    if "gpu" in wanted:
        for algorithm in ("impala", "ppo"):
            flags = f"{algorithm} --platform {options.platform}"
            table[algorithm] = {name: partial(ours, flags, environ=environ) for name, environ in GPU_KERNELS.items()}
            table[algorithm]["bare EnvPool"] = partial(breakout, 128)
    return table


def race_pong(options: Options) -> None:
    budget = 900_000 / time_envpool("Pong-v5", 64, options.seconds)
    times = []
    for seed in range(1, options.repeats + 1):
        seconds, summary = finish(f"{PONG} --seed {seed}", options.keep and options.keep / f"pong-{seed}")
        times.append(seconds if summary["status"] == "target_reached" else float("inf"))
        print(
            f"Pong, seed {seed}: {summary['status']} at {summary['global_step']:,} steps, {seconds:.0f} s", flush=True
        )
    print(f"Pong to +18: median {median(times):.0f} s. Bare EnvPool takes {budget:.0f} s for 900,000 steps.")


def race_minatar(options: Options) -> None:
    """cleanjax gets half of the peer's time, from the start of its process. The peer's leaves out its imports."""
    for game, score in MINATAR_SCORES.items():
        work = D | {"env_id": f"gymnax::{game}-MinAtar"}
        # Every one of its steps takes the same time, so a part of the run tells the whole.
        peer = run_jax_peer(options, str(options.purejaxrl), work | {"total_timesteps": 50 * 8192})
        budget = (peer["compiling"] + peer["training"] * 10_000_000 / (50 * 8192)) / 2
        print(f"{game}: {score} is wanted within {budget:.0f} s", flush=True)
        for seed in range(1, options.repeats + 1):
            stops = f"--target-return {score} --train-for-seconds {budget}"
            seconds, summary = finish(f"ppo --env-id {work['env_id']} --seed {seed} {stops}")
            ending = f"{summary['status']} with {summary['episodic_return']:.1f} at {summary['global_step']:,} steps"
            print(f"  seed {seed}: {ending}, {seconds:.0f} s", flush=True)


def time_bare_device(env_id: str, envs: int, seconds: float) -> float:
    """With random actions, and with its resets."""
    import jax

    from cleanjax.envs.catalogue import describe

    spec = describe(env_id)
    env, choices, values = spec.on_device, spec.spaces.choices, spec.spaces.continuous_size
    low, high = np.array([0] * len(choices) + [-1] * values), np.array([*choices, *[1] * values])

    def step(worlds: object, key: jax.Array) -> tuple[object, object]:
        action = jax.random.uniform(key, (envs, len(high)), minval=low, maxval=high)
        worlds, _ = env.step(worlds, spec.spaces.decode(action), jax.random.split(key, envs), spec.max_episode_steps)
        return worlds, worlds.obs

    def stepped() -> Iterator[int]:
        rollout = jax.jit(lambda worlds, key: jax.lax.scan(step, worlds, jax.random.split(key, 32)))
        worlds = jax.jit(env.reset)(jax.random.split(jax.random.PRNGKey(0), envs))
        for count in itertools.count():
            worlds, _ = jax.block_until_ready(rollout(worlds, jax.random.PRNGKey(count)))
            yield 32 * envs * count

    return rate(stepped(), seconds)


def race_seeds(options: Options) -> None:
    work = ON_DEVICE["C-device"] | {"total_timesteps": 500_000}
    start = time.monotonic()
    run_jax_peer(options, str(options.purejaxrl), work | {"seeds": 16})
    middle = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        command = f"{shlex.quote(sys.executable)} -m cleanjax {device_flags(work)}"
        sweep = ["-m", "cleanjax.benchmark", "--command", command, "--num-seeds", "16"]
        sweep += ["--env-ids", "gymnax::CartPole-v1", "--workers", str(usable_cores())]
        subprocess.run([sys.executable, *sweep], check=True, cwd=folder, stdout=subprocess.DEVNULL)
    print(f"16 seeds: cleanjax {time.monotonic() - middle:.0f} s, PureJaxRL under vmap {middle - start:.0f} s")


def gives_the_same_bits(flags: str, environ: dict[str, str]) -> bool:
    """Each process compiles for itself. From a shared cache, the second would get the first one's kernels."""
    digests = set()
    for _ in range(2):
        with tempfile.TemporaryDirectory() as cache:
            _, summary = finish(
                f"{flags} --total-timesteps 12800", None, environ | {"JAX_COMPILATION_CACHE_DIR": cache}
            )
        digests.add(summary["params_sha256"])
    return len(digests) == 1


def main(options: Options) -> None:
    compare(contenders(options), options.repeats)
    if "minatar" in options.workloads:
        race_minatar(options)
    if "seeds" in options.workloads:
        race_seeds(options)
    if {"pong", "gpu"} & set(options.workloads):
        race_pong(options)
    if "gpu" in options.workloads:
        for name, environ in GPU_KERNELS.items():
            verdict = (
                "the same" if gives_the_same_bits(f"impala --platform {options.platform}", environ) else "DIFFERENT"
            )
            print(f"{name}: the same seed in two processes gives {verdict} parameters.")


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
