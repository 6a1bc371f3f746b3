"""Times each feature through its command, at its usual size and at ten times that, beside its ceilings.

python benchmark/features.py      # needs the `test` extra
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tyro
from speed import time_bare_device
from timing import time_cleanjax

TRAINING = {
    "APPO": ("appo --env-id Acrobot-v1", 32),
    "GRU": ("ppo --env-id Acrobot-v1 --recurrent gru", 32),
    "LSTM": ("ppo --env-id Acrobot-v1 --recurrent lstm", 32),
    "MuJoCo": ("ppo --env-id Ant-v4", 32),
    "Dictionary observations": ("ppo --env-id CheetahRun-v1", 32),
    "Gymnasium workers": ("ppo --env-id gymnasium:Acrobot-v1 --env-workers 2", 32),
    "PettingZoo": ("ppo --env-id pettingzoo.classic.rps_v2:parallel_env", 32),
    "On the device": ("ppo --env-id gymnax::SpaceInvaders-MinAtar", 128),
}
TRAINING_SECONDS = 10
SHORT_STEPS = 256
CEILING_SECONDS = 2
# The bare gradient takes this many rollout columns, which stay in the cache.
GRADIENT_COLUMNS = 8


def timed(*words: str) -> tuple[float, float]:
    """A Python process's seconds, and its peak memory in GB."""
    start = time.monotonic()
    process = subprocess.Popen([sys.executable, *words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{shlex.join(words)} failed")
    return time.monotonic() - start, usage.ru_maxrss / 1e6


def cleanjax(flags: str) -> tuple[float, float]:
    return timed("-m", "cleanjax", *flags.split())


def calls_per_second(function: Callable[[], Any]) -> float:
    function()
    calls, start = 0, time.monotonic()
    while time.monotonic() - start < CEILING_SECONDS:
        function()
        calls += 1
    return calls / (time.monotonic() - start)


def bare_environments(settings: dict[str, Any]) -> float:
    """Steps per second with random actions, and no policy."""
    from cleanjax.envs.catalogue import describe, open_envs

    env, rng = describe(settings["env_id"]), np.random.default_rng(0)
    if env.on_device:
        return time_bare_device(settings["env_id"], settings["num_envs"], CEILING_SECONDS)
    rows = settings["num_envs"] * env.agents
    with closing(open_envs(env, range(settings["num_envs"]), settings["env_workers"])) as envs:

        def step() -> None:
            envs.recv()
            chosen = rng.integers(env.spaces.choices or 1, size=(rows, len(env.spaces.choices)))
            envs.send(env.spaces.decode(np.hstack([chosen, rng.uniform(-1, 1, (rows, env.spaces.continuous_size))])))

        return rows * calls_per_second(step)


def bare_gradient(settings: dict[str, Any], core: int) -> float:
    """Steps per second on a core that does nothing but the gradients of the passes."""
    os.sched_setaffinity(0, {core})
    import jax

    from cleanjax.envs.catalogue import describe
    from cleanjax.hardware import tuning
    from cleanjax.networks.agent import Agent
    from cleanjax.networks.settings import NetworkSettings

    tuning.prepare()
    spaces, shape = describe(settings["env_id"]).spaces, (settings["num_steps"], GRADIENT_COLUMNS)
    agent = Agent(NetworkSettings.among(settings), spaces)
    policy = jax.jit(agent.init)(jax.random.key(0))
    obs = jax.vmap(agent.observe)(tuple(np.ones((*shape, *part.shape), part.dtype) for part in spaces.observation))
    carry = np.zeros((1, GRADIENT_COLUMNS, agent.carry_size), np.float32) if agent.carry_size else None

    def loss(params: Any, *inputs: Any) -> jax.Array:
        out = agent.apply(policy._replace(params=params), *inputs)
        return (out.value**2 + out.dist.mean.sum(-1) ** 2 + out.dist.entropy()).sum()

    gradient, inputs = jax.jit(jax.grad(loss)), jax.device_put((obs, carry, np.ones(shape, bool)))
    rate = calls_per_second(lambda: jax.block_until_ready(gradient(policy.params, *inputs)))
    return rate * shape[0] * shape[1] / settings["update_epochs"]


def ceilings(settings: dict[str, Any]) -> tuple[float, float]:
    """In other processes, which alone import JAX: a child's peak memory starts from its parent's."""
    cores = os.sched_getaffinity(0)
    with ProcessPoolExecutor(len(cores), max_tasks_per_child=1) as pool:
        return pool.submit(bare_environments, settings).result(), sum(pool.map(partial(bare_gradient, settings), cores))


def time_training() -> None:
    print("| Feature | Environments | Steps/s | Bare environments | Bare gradient | Share | Peak GB |")
    print("|---|---|---|---|---|---|---|")
    for index, (feature, (flags, usual)) in enumerate(TRAINING.items()):
        for envs in (usual, 10 * usual):
            folder = Path(f"run-{index}-{envs}")
            # A short run gives the memory and the settings. The rate is timed apart, however long compiling takes.
            _, memory = cleanjax(f"{flags} --num-envs {envs} --total-timesteps {envs * SHORT_STEPS} --run-dir {folder}")
            ours = time_cleanjax(f"{flags} --num-envs {envs}", TRAINING_SECONDS)
            settings = json.loads((folder / "config.json").read_text())["settings"]
            bare = ceilings(settings)
            rates = " | ".join(f"{rate:,.0f}" for rate in (ours, *bare))
            print(f"| {feature} | {envs} | {rates} | {ours / min(bare):.0%} | {memory:.1f} |", flush=True)


def copy_runs(run: str, count: int) -> str:
    """A folder that holds `run`'s logs as ten seeds of each of many experiments."""
    config = json.loads(Path(run, "config.json").read_text())
    for index in range(count):
        copy = Path(f"copies-{count}", str(index))
        shutil.copytree(run, copy, ignore=shutil.ignore_patterns("checkpoints", "events.*", "videos"))
        config["settings"] |= {"exp_name": f"experiment-{index // 10}", "seed": index % 10}
        (copy / "config.json").write_text(json.dumps(config))
    return f"copies-{count}"


def time_commands() -> None:
    def show(command: str, result: tuple[float, float]) -> None:
        print(f"| {command} | {result[0]:.1f} | {result[1]:.1f} |", flush=True)

    def call(function: str) -> tuple[float, float]:
        return timed("-c", f"import cleanjax, numpy; cleanjax.{function}")

    def load_and_act(run: str, *shape: int) -> tuple[float, float]:
        return call(f"load_policy({run!r}).act(numpy.ones({shape}, 'uint8'))")

    train = "ppo --env-id CartPole-v1 --run-dir"
    cleanjax(f"{train} trained --total-timesteps 100k --log-frequency 1")
    cleanjax("ppo --preset cleanrl --smoke-test --run-dir atari")
    print("\n| Command | Seconds | Peak GB |\n|---|---|---|")
    show("Importing JAX, Flax and Optax alone", timed("-c", "import jax, flax.linen, optax"))
    show("`cleanjax --help`", cleanjax("--help"))
    show("`python -m cleanjax.benchmark --help`", timed("-m", "cleanjax.benchmark", "--help"))
    show("Start, one update, save and exit, with a warm cache", cleanjax(f"{train} fresh --total-timesteps 1024"))
    for width in (64, 640):
        cleanjax(f"{train} wide-{width} --hiddens {width} {width} --total-timesteps 1024")
        show(
            f"`resume` for one update, with layers of {width}", cleanjax(f"resume wide-{width} --total-timesteps 2048")
        )
        show("`export` of that as ONNX", cleanjax(f"export wide-{width} --output wide-{width}.onnx"))
    for steps in (50_000, 500_000):
        flags, keywords = f"run-{steps} --total-timesteps {steps}", f"total_timesteps={steps}, quiet=True"
        show(f"`cleanjax ppo` for {steps:,} steps", cleanjax(f"{train} {flags}"))
        show("The same through `cleanjax.train`", call(f"train('CartPole-v1', {keywords})"))
    for count in (100, 100_000):
        show(f"`load_policy`, and act on {count:,} observations", load_and_act("trained", count, 4))
    for count in (1000, 10_000):
        show(f"The same on {count:,} Atari observations, Nature CNN", load_and_act("atari", count, 4, 84, 84))
    for episodes in (100, 1000):
        show(f"`eval` of {episodes:,} episodes", cleanjax(f"eval trained --episodes {episodes}"))
        show("The same through `cleanjax.evaluate`", call(f"evaluate('trained', episodes={episodes})"))
    for seconds in (5, 50):
        show(f"`record` of {seconds} s", cleanjax(f"record trained --seconds {seconds}"))
    show("`export`", cleanjax("export trained"))
    for runs in (100, 1000):
        show(f"A sweep of {runs:,} runs that do nothing", cleanjax(f"benchmark --command true --num-seeds {runs}"))
    for runs in (100, 1000):
        copies = copy_runs("trained", runs)
        show(f"`report` on {runs:,} runs", cleanjax(f"report {copies}"))
        show("The same with `--metric`", cleanjax(f"report {copies} --metric losses/entropy"))


def main(tables: tuple[Literal["training", "commands"], ...] = ("training", "commands")) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        if "training" in tables:
            time_training()
        if "commands" in tables:
            time_commands()


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
