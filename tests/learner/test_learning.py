"""Tiny tasks with known answers, through the real scripts."""

import numpy as np
import pytest
from support import ALGORITHMS, ROOT, Process, train

import cleanjax

pytestmark = pytest.mark.usefixtures("here")
ONE = np.ones((1, 1), np.float32)


@pytest.mark.long
@pytest.mark.parametrize(
    ("algorithm", "flags"),
    [
        ("ppo", "--no-normalize-value"),
        ("impala", "--reward-scale 0.5 --normalize-value --no-normalize-reward"),
        ("appo", "--normalize-reward"),
    ],
)
def test_the_value_bootstraps_through_time_limits_and_comes_in_reward_units(algorithm, flags):
    task = "--env-id toy_envs:Constant --env-kwargs limit=5 --gamma 0.9 --no-normalize-obs"
    run = train(algorithm, f"{task} --num-envs 4 --num-steps 16 --total-timesteps 20k --learning-rate 3e-3 {flags}")
    assert cleanjax.load_policy(run.path).value(ONE)[0] == pytest.approx(10, abs=0.3)


@pytest.mark.long
@pytest.mark.parametrize("algorithm", ["ppo", "appo"])
def test_a_centered_critic_finds_a_distant_value_at_once(algorithm):
    task = "--env-id toy_envs:Constant --env-kwargs limit=5 --gamma 0.999 --total-timesteps 5k --center-values"
    assert cleanjax.load_policy(train(algorithm, task).path).value(ONE)[0] == pytest.approx(1000, rel=0.01)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_better_arm_wins(algorithm):
    run = train(algorithm, "--env-id toy_envs:Bandit --total-timesteps 20k --no-normalize-obs")
    assert cleanjax.load_policy(run.path).act(ONE.repeat(2000, 0), deterministic=False).mean() > 0.95


@pytest.mark.long
@pytest.mark.parametrize(("algorithm", "memory"), [("ppo", "gru --bptt-length 16"), ("impala", "lstm")])
def test_memory_solves_what_no_feed_forward_policy_can(algorithm, memory):
    flags = f"--env-id toy_envs:Recall --recurrent-size 16 --recurrent {memory} --target-return 0.95"
    run = train(algorithm, f"{flags} --learning-rate 3e-3")
    assert run.summary["status"] == "target_reached"

    policy = cleanjax.load_policy(run.path)
    for obs in ([0, 1], [2, 2], [2, 2]):
        policy.act(obs)
    assert policy.act([3, 3]).tolist() == [0, 1]
    policy.reset()
    assert len(set(policy.value([3, 3]))) == 1


def test_without_memory_the_same_task_stays_at_chance():
    assert train("ppo", "--env-id toy_envs:Recall --total-timesteps 30k").summary["episodic_return"] < 0.7


@pytest.mark.long
@pytest.mark.parametrize(("algorithm", "where"), [("impala", "observation"), ("appo", "info")])
def test_a_masked_action_is_never_taken(algorithm, where):
    run = train(algorithm, f"--env-id toy_envs:Masked --env-kwargs where={where} --target-return 0.95")
    assert run.summary["status"] == "target_reached"


@pytest.mark.long
def test_agents_that_leave_at_different_times_learn_one_policy():
    run = train("appo", "--env-id toy_envs:parallel_env --num-envs 4 --env-workers 2 --target-return 1.9")
    assert run.summary["status"] == "target_reached"
    assert run.points[-1]["charts/avg_episodic_length"] == pytest.approx(2, abs=0.1)


@pytest.mark.long
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_continuous_task_is_learned(algorithm):
    run = train(algorithm, "--env-id toy_envs:Target --total-timesteps 40k --initial-std 0.3")
    goals = np.linspace(-0.9, 0.9, 7)[:, None]
    np.testing.assert_allclose(cleanjax.load_policy(run.path).act(goals), goals, atol=0.2)


@pytest.mark.long
@pytest.mark.parametrize("network", ["nature", "resnet --channels 8"])
def test_a_built_in_convolutional_encoder_learns(network):
    flags = "--num-envs 16 --num-steps 16 --hiddens 32 --learning-rate 1e-3 --total-timesteps 20k --target-return 0.95"
    assert (
        train("ppo", f"--env-id toy_envs:BrightSide --network {network} {flags}").summary["status"] == "target_reached"
    )


@pytest.mark.long
@pytest.mark.parametrize(
    ("algorithm", "unit", "pay"), [("ppo", 1e-7, 1), ("ppo", 1, 1e-7), ("impala", 1e-7, 1e-7), ("appo", 1e7, 1e7)]
)
def test_units_do_not_matter(algorithm, unit, pay, capsys):
    run = train(algorithm, f"--env-id toy_envs:Echo --env-kwargs unit={unit} pay={pay} --target-return {3.9 * pay}")
    assert run.summary["status"] == "target_reached"
    assert run.summary["global_step"] < 20_000
    assert "return 0.00" not in capsys.readouterr().out


@pytest.mark.long
def test_stacked_frames_solve_what_one_cannot_and_a_loaded_policy_stacks_them_itself():
    run = train("ppo", "--env-id toy_envs:Recall --frame-stack 4 --target-return 0.95")
    assert run.summary["status"] == "target_reached"
    assert cleanjax.evaluate(run.path, greedy=True).mean_return == 1
    policy = cleanjax.load_policy(run.path)
    assert [policy.act(obs).tolist() for obs in ([0, 1], [2, 2], [2, 2], [3, 3])][-1] == [0, 1]


@pytest.mark.long
def test_only_the_critic_sees_the_privileged_state():
    flags = "--env-id toy_envs:Echo --env-kwargs secret=true --total-timesteps 20k"
    blind = train("ppo", flags)
    assert blind.summary["episodic_return"] == pytest.approx(2, abs=0.4)
    policy, state = cleanjax.load_policy(blind.path), np.zeros((2, 1))
    assert policy.act({"state": state}).shape == (2,)
    assert len(set(policy.value({"state": state, "privileged_state": [[0], [1]]}))) == 2
    assert train("ppo", f"{flags} --actor-obs privileged_state", "told").summary["episodic_return"] > 3.8


def test_the_explained_variance_rises_as_the_critic_learns():
    explained = train("ppo", "--env-id toy_envs:Recall --frame-stack 4 --total-timesteps 20k --ent-coef 0").column(
        "losses/explained_variance"
    )
    assert explained[0] == 0
    assert 0.8 < max(explained) <= 1


@pytest.mark.learning
@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_cartpole_is_solved_with_the_defaults(algorithm, seed):
    run = train(algorithm, f"--env-id CartPole-v1 --seed {seed} --target-return 475")
    assert run.summary["status"] == "target_reached"


@pytest.mark.learning
def test_the_short_suite_is_learned_and_would_fail_without_learning():
    short = [ROOT / "benchmark" / "learning.py", "--set", "short", "--seeds", "1", "--no-report"]
    assert "3 of 3 bars are reached" in Process(*short).expect(0, timeout=900)
    idle = Process(*short, "--tasks", "Pendulum-v1", "--flags=--learning-rate 0 --total-timesteps 2k")
    assert "0 of 1 bars are reached" in idle.expect(1)
