"""Spaces, back ends and protocols."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
import toy_envs
from support import Folder, launch, train

import cleanjax
from cleanjax.envs.catalogue import describe, open_envs
from cleanjax.errors import UsageError
from cleanjax.networks.encoders import fold_image
from cleanjax.rl.seeds import training_seeds
from cleanjax.training import Actors

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.long
@pytest.mark.parametrize(
    ("algorithm", "sees", "does", "flags"),
    [
        ("ppo", "vector", "tuple", "--state-dependent-std --exploration symmetric_kl --learner-device-ids 0 1"),
        ("ppo", "nested", "multi", "--network small --recurrent lstm --env-workers 2 --weight-init xavier"),
        ("impala", "first", "box", "--network resnet --channels 4 --no-separate-critic --max-grad-norm 0"),
        ("impala", "discrete", "binary", "--recurrent gru --bptt-length 2 --async-batch-size 1 --optimizer muon"),
        ("appo", "last", "discrete", "--network small --no-separate-critic --kl-penalty --no-concurrency"),
        ("appo", "nested", "tuple", "--preset sample-factory --hiddens 8 --num-actor-threads 2"),
    ],
)
def test_spaces_train_and_load(algorithm, sees, does, flags):
    run = train(algorithm, f"--env-id toy_envs:Shapes --env-kwargs sees={sees} does={does} --smoke-test {flags}")
    assert run.summary["updates"] == 3

    observations = gymnasium.vector.utils.batch_space(toy_envs.OBSERVATIONS[sees], 3)
    actions = gymnasium.vector.utils.batch_space(toy_envs.ACTIONS[does], 3)
    chosen = cleanjax.load_policy(run.path).act(observations.sample(), deterministic=False)
    assert all(map(toy_envs.ACTIONS[does].contains, gymnasium.vector.utils.iterate(actions, chosen)))


@pytest.mark.long
@pytest.mark.parametrize(
    ("algorithm", "env_id", "family"),
    [
        ("ppo", "Hopper-v4", "continuous"),
        ("impala", "MiniGrid-MemoryS7-v0", "minigrid"),
        ("impala", "minigrid:MiniGrid-Empty-5x5-v0", "minigrid"),
        ("impala", "VizdoomBasic-v1", "vizdoom"),
    ],
)
def test_each_family_trains_and_leaves_nothing_behind(algorithm, env_id, family, here):
    run = train(algorithm, f"--env-id {env_id} --smoke-test")
    assert (run.summary["status"], run.config["environment"]["family"]) == ("completed", family)
    assert [path.name for path in here.iterdir()] == ["run"]


def test_vizdoom_pays_the_scenarios_own_reward():
    with closing(open_envs(describe("VizdoomMyWayHome-v1"), [1])) as envs:
        envs.recv()
        envs.send([np.zeros(1, int)])
        assert envs.recv().reward[0] == pytest.approx(4 * -0.0001, rel=0.1)


@pytest.mark.long
@pytest.mark.parametrize(
    "flags",
    [
        "--env-id toy_envs:Constant-v0",
        "--env-id toy_envs:Constant --env-workers 1",
        "--env-id MountainCar-v0 --env-kwargs max_episode_steps=10",
    ],
)
def test_returns_are_raw_and_leave_out_the_reset_step(flags):
    sizes = "--num-envs 2 --num-steps 4 --total-timesteps 72"
    run = train("impala", f"{flags} {sizes} --log-frequency 1 --reward-clip 0.5 --no-stagger")
    assert all("charts/avg_episodic_return" not in point for point in run.points[:2])
    assert run.summary["episodes"] == 6
    assert {abs(point["charts/avg_episodic_return"]) for point in run.points[2:]} == {10}
    assert {point["charts/avg_episodic_length"] for point in run.points[2:]} == {10}


@pytest.mark.long
def test_atari_rollouts_hold_envpools_own_stacks_and_log_whole_unclipped_games(monkeypatch):
    receive, rollouts = Actors.receive, []
    monkeypatch.setattr(Actors, "receive", lambda actors: rollouts.append(receive(actors)) or rollouts[-1])
    sizes = "--num-envs 2 --num-steps 400 --total-timesteps 2400"
    run = train("ppo", f"--env-id SpaceInvaders-v5 --preset fast {sizes} --sampler-only")

    env = describe("SpaceInvaders-v5", run.config["settings"]["env_kwargs"])
    scores, games, lives_lost = np.zeros(2), [], 0
    with closing(open_envs(env, training_seeds(1, range(2)))) as envs:
        step = envs.recv()
        for rollout in rollouts:
            stacks = []
            for action in np.asarray(rollout.action[0, :-1]):
                stacks.append(step.obs[0])
                envs.send(env.spaces.decode(action))
                step = envs.recv()
                scores += step.score
                lives_lost += step.terminated.sum()
                games += scores[step.game_over].tolist()
                scores[step.game_over] = 0
            expected = fold_image("small", np.concatenate(stacks).transpose(0, 2, 3, 1))
            np.testing.assert_array_equal(rollout.obs[0][0, :-1].reshape(expected.shape), expected)
            assert rollout.reward.max() >= 5
    assert lives_lost > 2 * len(games) > 0
    assert (run.summary["episodes"], run.summary["episodic_return"]) == (len(games), pytest.approx(np.mean(games)))


@pytest.mark.parametrize(
    ("env_id", "sticky", "noops"), [("Pong-v5", 0, 30), ("ALE/Pong-v5", 0.25, 1), ("pongnoframeskip-v4", 0, 30)]
)
def test_each_name_of_an_atari_game_means_what_it_means_elsewhere(env_id, sticky, noops):
    protocol = describe(env_id).protocol.split()
    assert {f"repeat_action_probability={float(sticky)}", f"noop_max={noops}"} <= set(protocol)


@pytest.mark.parametrize(
    ("env_id", "kwargs", "message"),
    [
        ("toy_envs:Shapes", {"sees": "text"}, r"observation space\['mission'\] is a Text"),
        ("toy_envs:Shapes", {"does": "sequence"}, "action space is a Sequence"),
        ("toy_envs:Shapes", {"colour": 1}, "unexpected keyword argument 'colour'"),
        ("toy_envs:Konstant-v0", {}, "try Constant-v0"),
        ("no_such_package.envs:My-v0", {}, "pip install no_such_package"),
        ("os:makedirs", {"name": "planted"}, "confirm it with --env-id os:makedirs"),
        ("Pong-v5", {"episodic_lives": True}, "try episodic_life"),
        ("Pong-v5", {"noop_max": "many"}, "does not accept"),
        ("Pong-v5", {"num_envs": 4}, "set by the trainer"),
        ("D1Basic-v1", {}, "drops the scenario's reward"),
    ],
)
def test_what_cannot_be_used_is_refused_by_name(env_id, kwargs, message, here):
    with pytest.raises(UsageError, match=message):
        describe(env_id, kwargs, named=False)
    assert not list(here.iterdir())


def test_a_users_module_wins_over_the_packages_folder_of_the_same_name(here):
    (here / "envs.py").write_text("import gymnasium, toy_envs\ngymnasium.register('My-v0', toy_envs.Constant)")
    launch("impala", "--env-id envs:My-v0 --env-workers 1 --smoke-test --run-dir run").expect(0)
    assert Folder("run").summary["episodic_return"] == 10
