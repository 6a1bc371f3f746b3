"""Training on environments that are written in JAX: the same scripts, every layout, and resuming to the bit."""

import signal

import jax_envs
import numpy as np
import onnxruntime
import pytest
from support import Folder, at_update, exit_status, largest_difference, launch, pair, train

import cleanjax
from cleanjax.cli.policy_commands import export_command

pytestmark = pytest.mark.usefixtures("here")

SIZES = {"num_envs": 8, "num_steps": 8, "num_minibatches": 2, "hiddens": [8], "log_frequency": 1}
CARTPOLE = "--env-id gymnax::CartPole-v1 --num-envs 8 --num-steps 8 --num-minibatches 2 --hiddens 8 --log-frequency 1"


def outcome(run):
    return {name: value for name, value in run.summary.items() if name not in ("sps", "wall_seconds")}


@pytest.mark.long
def test_a_time_limit_bootstraps_and_info_is_logged():
    class Constant(jax_envs.Clock):
        def reset_env(self, key, params):
            return np.ones(2), super().reset_env(key, params)[1]

        def step_env(self, *arguments):
            return np.ones(2), *super().step_env(*arguments)[1:]

    result = cleanjax.train(Constant, gamma=0.9, learning_rate=0.02, total_timesteps=64 * 150, eval_every=6400, **SIZES)
    assert result.policy.value(np.ones((1, 2))) == pytest.approx([10], abs=0.3)
    last = Folder(result.run_dir).points[-1]
    expected = {"charts/avg_episodic_return": 5, "charts/avg_episodic_length": 5, "eval/mean_return": 5}
    expected |= {"info/is_success": 1, "info/cost/fuel": 0.5, "eval/info/is_success": 1, "eval/info/cost/fuel": 0.5}
    assert {name: value for name, value in last.items() if name in expected or "info" in name} == expected


@pytest.mark.long
def test_a_mask_is_obeyed_in_training_and_by_the_export():
    run = train("ppo", "--env-id jax_envs:Pick --num-envs 16 --hiddens 16 --learning-rate 0.01 --target-return 0.99")
    assert run.summary["status"] == "target_reached"
    # An illegal action costs 1, so a first policy that took any would score below 0.
    assert run.points[0]["charts/avg_episodic_return"] > 0.3
    export_command(["run", "--output", "policy.onnx"])
    mask = np.array([[1, 0, 1, 0], [1, 1, 0, 0]], bool)
    inputs = {"observation": mask.astype(np.uint8), "action_mask": mask}
    assert onnxruntime.InferenceSession("policy.onnx").run(["action"], inputs)[0].tolist() == [2, 1]


@pytest.mark.long
@pytest.mark.parametrize("remembering", [{"recurrent": "gru", "recurrent_size": 16}, {"frame_stack": 4}])
def test_a_core_or_a_stack_of_frames_solves_the_memory_task(remembering):
    sizes = {"num_envs": 16, "hiddens": [16], "learning_rate": 0.01, "total_timesteps": 100_000}
    result = cleanjax.train(jax_envs.Recall, target_return=0.97, **sizes, **remembering)
    assert result.status == "target_reached"
    assert cleanjax.evaluate(result.policy, jax_envs.Recall(), greedy=True).mean_return == 1


@pytest.mark.long
def test_layouts_agree_also_where_minibatches_do_not_divide_the_steps():
    flags = f"{CARTPOLE} --num-steps 6 --num-minibatches 4 --total-timesteps 240"
    one = train("ppo", flags, "one")
    many = train("ppo", f"{flags} --actor-device-ids 0 3 --async-batch-size 2 --learner-device-ids 1 2", "many")
    assert largest_difference(one, many) < 1e-4
    assert one.column("charts/episodes") == many.column("charts/episodes")
    assert one.summary["episodic_return"] == many.summary["episodic_return"] > 0


@pytest.mark.long
@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("ppo", {"frame_stack": 2}),
        ("impala", {"num_actor_threads": 2}),
        ("appo", {"recurrent": "gru", "concurrency": False}),
    ],
)
def test_a_run_that_is_stopped_twice_ends_as_one_that_never_stopped(algorithm, settings):
    def run(folder, stop_at=None):
        def callback(update):
            return update.update != stop_at

        sizes = SIZES | settings | {"total_timesteps": 64 * 9, "recurrent_size": 4}
        cleanjax.train("gymnax::CartPole-v1", algorithm, run_dir=folder, callback=callback, **sizes)
        return Folder(folder)

    assert [run("stopped", update).summary["updates"] for update in (3, 8)] == [3, 8]
    whole, resumed = run("whole"), run("stopped")
    assert outcome(whole) == outcome(resumed)
    assert whole.column("losses/value_loss") == resumed.column("losses/value_loss")


@pytest.mark.long
def test_a_state_with_keys_and_infinities_resumes_and_a_changed_one_starts_anew(capsys):
    flags = "--env-id jax_envs:Recall --num-envs 4 --num-steps 4 --hiddens 4 --no-anneal-lr --total-timesteps"
    train("ppo", f"{flags} 32")
    assert outcome(train("ppo", f"{flags} 80")) == outcome(train("ppo", f"{flags} 80", "whole"))

    class Larger(jax_envs.Recall):
        def initial(self, rng):
            return super().initial(rng) | {"more": np.zeros(3)}

    Larger.__name__ = "jax_envs:Recall"
    assert cleanjax.train(Larger, resume="run", total_timesteps=96, allow_changed_code=True).global_step == 96
    assert "so they start new episodes" in capsys.readouterr().out


@pytest.mark.long
def test_a_killed_run_ends_as_one_that_never_stopped():
    flags = f"{CARTPOLE} --total-timesteps 640 --checkpoint-every-seconds 0.001"
    kill = "self._journal.recorder._saving.result(); os.kill(os.getpid(), signal.SIGKILL)"
    launch("impala", f"{flags} --run-dir run", at_update(6, kill)).expect(-signal.SIGKILL)
    assert Folder("run").checkpoints
    # Not in this process, whose JAX began without the trainer's flags and may round differently.
    for folder in ("run", "whole"):
        launch("impala", f"{flags} --run-dir {folder}").expect(0)
    assert outcome(Folder("run")) == outcome(Folder("whole"))


@pytest.mark.slow
def test_two_hosts_agree_with_one_and_resume_to_the_bit_after_a_signal_and_a_kill():
    flags = f"{CARTPOLE} --total-timesteps 768 --eval-every 256 --eval-episodes 2"
    for process in pair("impala", flags):
        process.expect(0)
    whole = Folder(Folder("host0").path.rename("whole"))
    assert largest_difference(whole, train("impala", flags, "alone")) < 1e-4

    for process in pair("impala", flags, (None, at_update(3, "os.kill(os.getpid(), signal.SIGTERM)"))):
        process.expect(143)
    for process in pair("impala", flags, (None, at_update(7, "os.kill(os.getpid(), signal.SIGKILL)"))):
        assert process.wait(120)
    for process in pair("impala", flags):
        process.expect(0)
    assert outcome(Folder("host0")) == outcome(whole)


@pytest.mark.long
@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("Clock --env-kwargs nan_at=3", 1, "environment 0 gave a NaN or infinite observation"),
        ("Clock --env-kwargs pay=1e999", 1, "environment 0 gave a NaN or infinite reward"),
        ("Overflowing", 1, "gave an observation outside its space, which is from 0 to 2"),
        ("Clock --env-workers 2", 2, "drop --env-workers"),
    ],
)
def test_what_is_wrong_is_named(flags, status, message, capsys):
    assert exit_status(train, "ppo", f"--env-id jax_envs:{flags} --smoke-test") == status
    assert message in capsys.readouterr().err
