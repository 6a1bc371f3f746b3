"""One task of each suite that is written in JAX: trained, resumed, scored and filmed, with the real package."""

import av
import numpy as np
import pytest
from support import ROOT, train
from test_device_envs import played

import cleanjax
from cleanjax.cli.policy_commands import record_command
from cleanjax.envs.catalogue import describe

pytestmark = [pytest.mark.jax_suites, pytest.mark.usefixtures("here")]

TASKS = [
    "gymnax::Breakout-MinAtar",
    "gymnax::Catch-bsuite",
    "pgx::minatar-asterix",
    "craftax::Craftax-Classic-Symbolic-v1",
    "playground::CartpoleBalance",
    "jumanji::Snake-v1",
    "navix::Navix-DoorKey-5x5-v0",
    "gymnasium::phys2d/Pendulum-v0",
]


@pytest.mark.parametrize("task", TASKS)
def test_a_task_trains_resumes_and_is_scored_and_filmed(task):
    flags = f"--env-id {task} --num-envs 2 --num-steps 4 --hiddens 8 --max-episode-steps 5 --no-anneal-lr"
    # Staggering would leave one episode of each environment uncounted.
    flags += " --no-stagger"
    train("ppo", f"{flags} --total-timesteps 8")
    run, whole = (train("ppo", f"{flags} --total-timesteps 24", folder) for folder in ("run", "whole"))
    assert run.summary["params_sha256"] == whole.summary["params_sha256"]
    assert run.summary["episodes"] == whole.summary["episodes"] >= 4
    assert 1 <= cleanjax.evaluate("run", episodes=1).mean_length <= 5

    record_command(["run", "--output", "film.mp4"])
    with av.open("film.mp4") as film:
        frames = [frame.to_ndarray(format="gray") for frame in film.decode(video=0)]
    assert len(frames) >= 2
    assert np.ptp(frames[0]) > 50
    assert task.partition("::")[0] + "::" in (ROOT / "docs" / "jax-environments.md").read_text()


@pytest.mark.parametrize("task", TASKS[3:7])
def test_the_suites_own_time_limit_is_no_ending(task):
    spec = describe(task, max_episode_steps=1)
    steps = played(spec, 1, envs=8)
    # Snake's first move may leave the board, which is a true ending.
    assert steps.game_over[1].all()
    assert (steps.truncated[1] & ~steps.terminated[1]).sum() >= 4
