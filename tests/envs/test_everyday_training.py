"""Everyday environments from the first step of training to a loaded policy."""

import json

import everyday
import gymnasium
import numpy as np
import pytest
from support import Folder, Process, launch

import cleanjax

pytestmark = pytest.mark.usefixtures("here")

BRIEFLY = {"num_envs": 4, "num_steps": 8, "num_minibatches": 1, "total_timesteps": 128}


def digest(env, **settings):
    return Folder(cleanjax.train(env, **BRIEFLY, **settings).run_dir).summary["params_sha256"]


@pytest.mark.long
@pytest.mark.parametrize("env", ["drawing_envs:Global", everyday.Unseeded("np_random")])
def test_one_seed_gives_one_result_in_threads_in_workers_and_beside_an_evaluation(env):
    layouts = [{}, {"env_workers": 1}, {"eval_every": 32, "eval_episodes": 4}]
    assert len({digest(env, num_actor_threads=2, **layout) for layout in layouts}) == 1


@pytest.mark.long
def test_an_image_of_floats_learns_what_one_of_bytes_does():
    assert len({digest(everyday.Lamp(dtype), network="small") for dtype in ("uint8", "float32", "int64")}) == 1


@pytest.mark.long
def test_a_policy_on_stacked_colour_frames_takes_the_environments_own_observations():
    env = gymnasium.wrappers.FrameStackObservation(everyday.Lamp(), 4)
    policy = cleanjax.train(env, smoke_test=True, network="small", frame_stack=2).policy
    assert policy.act(env.reset(seed=1)[0][None]).shape == (1,)


@pytest.mark.long
def test_masks_hold_in_training_in_evaluation_and_in_a_loaded_policy():
    policy = cleanjax.train(everyday.Restricted("method"), **BRIEFLY).policy
    assert cleanjax.evaluate(policy, everyday.Restricted("action_mask"), episodes=4).mean_return == 4
    masks = np.eye(4)[[3, 0]], np.eye(3)[[1, 2]]
    assert policy.act({"observation": np.zeros((2, 1)), "action_mask": masks}).tolist() == [[3, 1], [0, 2]]


def test_info_is_logged_and_scored():
    result = cleanjax.train("everyday:Report", **BRIEFLY)
    last = Folder(result.run_dir).points[-1]
    assert (last["info/is_success"], last["info/cost/fuel"]) == (1, 0.5)
    assert cleanjax.evaluate(result.policy, episodes=2).info == {"is_success": 1, "cost/fuel": 0.5, "cost/time": 4}


@pytest.mark.long
def test_a_factory_in_the_working_directory_trains_resumes_and_is_scored(here):
    (here / "my_task.py").write_text("import everyday\ndef make_env(): return everyday.Restricted('method')")
    launch("ppo", "--env-id my_task:make_env --num-envs 4 --num-steps 8 --total-timesteps 64 --run-dir run").expect(0)
    Process("-m", "cleanjax", "resume", "run", "--total-timesteps", "128").expect(0)
    assert Folder("run").summary["global_step"] == 128
    scored = Process("-m", "cleanjax", "eval", "run", "--episodes", "2", "--json").expect(0)
    assert json.loads(scored.splitlines()[-1])["mean_return"] == 4


def test_a_loaded_policy_reads_the_mission():
    policy = cleanjax.train("BabyAI-GoToLocal-v0", smoke_test=True).policy
    view = {"direction": [0, 0, 0], "image": np.ones((3, 7, 7, 3))}
    red, same, blue = policy.value(view | {"mission": ["go to the red key", "go to a red key", "go to the blue key"]})
    assert red == pytest.approx(same) and red != pytest.approx(blue)


@pytest.mark.slow
def test_a_task_that_only_its_mission_explains_is_solved():
    # Without the mission, the best return is about 0.5.
    assert cleanjax.train("MiniGrid-Fetch-5x5-N2-v0").episodic_return > 0.8
