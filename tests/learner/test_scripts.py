"""What a researcher's own script can rely on."""

import runpy
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import ALGORITHMS, TINY, Folder, exit_status, largest_difference, planned, script, train

import cleanjax
from cleanjax.networks import carries
from cleanjax.training import Actors, Learner, Rollout

pytestmark = pytest.mark.usefixtures("here")
FIVE_UPDATES = f"{TINY} --total-timesteps 320"


def edited(**replacements):
    """PPO's `main`, from a copy in which each old text has become the new."""
    text = Path(script("ppo").__file__).read_text()
    for old, new in replacements.values():
        assert old in text
        text = text.replace(old, new)
    Path("mine.py").write_text(text)
    main = runpy.run_path("mine.py")["main"]
    return lambda flags, folder="run": Folder(main([*flags.split(), "--run-dir", folder]).run_dir)


@pytest.mark.parametrize("flags", ["", "--no-concurrency"])
def test_a_rollout_before_the_loop_loses_no_update_and_no_episode(flags):
    warm_up = "        actors.collect(state.policy)\n        actors.receive()\n        if args.concurrency:\n"
    main = edited(loop=("        if args.concurrency:\n", warm_up))
    run = main(
        f"--env-id toy_envs:Constant --env-kwargs limit=3 --num-envs 2 --num-steps 8 --total-timesteps 80 {flags}"
    )
    assert (run.summary["updates"], run.summary["episodes"]) == (5, 6 * 2 * 2)


def test_the_devices_that_the_script_chooses_are_used(monkeypatch, capsys):
    receive, seen = Actors.receive, []

    def spy(actors):
        rollout = receive(actors)
        seen.append(({t.device.id for t in actors._threads}, {device.id for device in rollout.valid.devices()}))
        return rollout

    main = edited(a=("(args.actor_device_ids)", "([3, 0])"), b=("(args.learner_device_ids)", "([2, 1])"))
    plain = train("ppo", FIVE_UPDATES, "plain")
    monkeypatch.setattr(Actors, "receive", spy)
    assert largest_difference(plain, main(FIVE_UPDATES)) < 1e-4
    assert seen == [({0, 3}, {1, 2})] * 5
    assert "actors on [3, 0], learners on [2, 1]" in capsys.readouterr().out
    assert exit_status(main, f"{FIVE_UPDATES} --num-envs 3", "odd") == 2
    assert "on the devices that the script chose" in capsys.readouterr().err


@pytest.mark.long
@pytest.mark.parametrize("recurrent", ["", "--recurrent gru --recurrent-size 8 --bptt-length 4"])
def test_a_loss_with_random_keys_is_the_same_in_every_layout(recurrent):
    noisy = """    noise = jax.vmap(jax.vmap(lambda key: jax.random.normal(key, (4,))))(rollout.keys)
    out = agent.unroll(policy, rollout, {"obs": agent.observations(rollout)["obs"] + noise})
"""
    metric = '        "noise": noise[..., 0],\n        "square": noise[..., 0] ** 2,\n        "entropy"'
    main = edited(loss=("    out = agent.unroll(policy, rollout)\n", noisy), metric=('        "entropy"', metric))
    one = main(f"{FIVE_UPDATES} {recurrent}")
    split = main(f"{FIVE_UPDATES} {recurrent} --learner-device-ids 1 2 --gradient-accumulation-steps 2", "split")
    assert largest_difference(one, split) < 1e-4
    if not recurrent:
        # A KL to check makes each pass a call of its own.
        assert largest_difference(one, main(f"{FIVE_UPDATES} --target-kl 1e9", "pass-by-pass")) < 1e-4
    assert len(set(one.column("losses/noise"))) == 5
    assert np.mean(one.column("losses/square")) == pytest.approx(1, abs=0.15)


@pytest.mark.long
@pytest.mark.parametrize("network", ["resnet", "small"])
def test_a_loss_gets_images_unfolded(network):
    agent = planned(
        "ppo", f"--env-id toy_envs:Shapes --env-kwargs sees=first --network {network} --no-normalize-obs"
    ).agent
    images = np.random.default_rng(0).integers(256, size=(2, 3, 26, 30), dtype=np.uint8)
    rollout = Rollout(*[None] * 8, np.ones((1, 2), bool))._replace(obs=(agent.observe([images])[0][None],))
    policy, plain = jax.jit(agent.init)(jax.random.key(0)), agent.observations(rollout)
    np.testing.assert_array_equal(plain["obs"][0], images.transpose(0, 2, 3, 1))
    np.testing.assert_allclose(agent.inputs(policy, rollout)["obs"], plain["obs"] / 255, rtol=1e-6)
    assert agent.input_shapes == {"obs": (26, 30, 3)}
    again, stored = (jax.jit(agent.unroll)(policy, rollout, each).features for each in (plain, None))
    np.testing.assert_array_equal(again, stored)


@pytest.mark.long
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_rate_follows_the_kl_across_the_whole_update(algorithm, monkeypatch):
    """With one gradient step, the KL before it is zero."""
    epoch, expected = Learner.epoch, []

    def spy(learner, state, rollout, *rest):
        after = epoch(learner, state, rollout, *rest)
        p, q = (np.asarray(learner.replay(s.policy, rollout).dist.log_probs, float) for s in (state, after[0]))
        expected.append((np.exp(p) * (p - q)).sum((-2, -1))[np.asarray(rollout.valid)].mean())
        return after

    monkeypatch.setattr(Learner, "epoch", spy)
    flags = "--num-minibatches 1 --adaptive-lr-kl 1e-5 --learning-rate 0.02 --no-anneal-lr --no-concurrency"
    run = train(algorithm, f"{FIVE_UPDATES} {flags}" + " --update-epochs 1" * (algorithm != "impala"))
    assert run.column("losses/update_kl") == pytest.approx(expected, rel=0.01)
    assert run.column("charts/learning_rate") == pytest.approx(0.02 / 1.5 ** np.arange(5))


@pytest.mark.long
@pytest.mark.parametrize("algorithm", ["ppo", "appo"])
def test_moving_the_value_normaliser_moves_no_value(algorithm, monkeypatch):
    epoch, units = Learner.epoch, []

    def spy(learner, state, rollout, targets, coefs, number, *passes):
        if number == 0:
            units.append(float(state.policy.value_unit))
            np.testing.assert_allclose(learner.replay(state.policy, rollout).value, targets["start_value"], atol=1e-4)
        return epoch(learner, state, rollout, targets, coefs, number, *passes)

    monkeypatch.setattr(Learner, "epoch", spy)
    train(algorithm, f"{FIVE_UPDATES} --value-clip 0.2")
    assert len(set(units)) == 5


class Counting(nn.Module):
    """Its carry does not start at zero, and holds whole numbers that float32 cannot."""

    def initialize_carry(self, key, input_shape):
        batch = input_shape[0]
        return {"trace": (jnp.ones((batch, 2, 3)),), "steps": jnp.full(batch, 2**30 + 1)}

    @nn.compact
    def __call__(self, carry, x):
        trace = 0.5 * carry["trace"][0] + nn.Dense(6)(x).reshape(-1, 2, 3)
        output = jnp.concatenate([trace.reshape(-1, 6), carry["steps"][:, None] % 2], -1)
        return {"trace": (trace,), "steps": carry["steps"] + 1}, output


@pytest.mark.long
@pytest.mark.parametrize(("core", "bptt_length", "starts"), [(Counting, None, 1), (nn.LSTMCell(3), 4, 3)])
def test_the_learner_reproduces_an_own_core_from_few_stored_carries(core, bptt_length, starts, monkeypatch):
    normalise, shapes = Learner.normalise, []

    def spy(learner, state, rollout):
        replay = learner.replay(state.policy, rollout)
        np.testing.assert_allclose(replay.log_prob, rollout.log_prob, rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(replay.value, rollout.value, atol=1e-4)
        shapes.append(rollout.carry.shape[:3])
        return normalise(learner, state, rollout)

    monkeypatch.setattr(Learner, "normalise", spy)
    sizes = {"num_envs": 4, "num_steps": 8, "total_timesteps": 128, "max_episode_steps": 5, "concurrency": False}
    result = cleanjax.train("CartPole-v1", core=core, bptt_length=bptt_length, **sizes)
    assert shapes == [(1, starts, 4)] * 4

    obs, loaded = np.random.default_rng(0).normal(size=(3, 2, 4)), cleanjax.load_policy(result.run_dir)
    values = [[(policy.value(row), policy.act(row))[0] for row in obs] for policy in (loaded, result.policy)]
    np.testing.assert_allclose(*values, rtol=1e-5, atol=1e-5)
    assert not np.allclose(loaded.value(obs[0]), values[0][0])
    loaded.reset([True, False])
    assert loaded.value(obs[0])[0] == pytest.approx(values[0][0][0], rel=1e-5, abs=1e-5)


def test_any_carry_survives_packing():
    rng = np.random.default_rng(0)
    carry = {
        "numbers": [rng.integers(np.iinfo(t).min, np.iinfo(t).max, (3, 2), t) for t in (np.int32, np.uint32, np.int8)],
        "others": (rng.random((3, 2, 2)).astype(jnp.bfloat16), rng.random(3) < 0.5),
    }
    carry = jax.tree.map(jnp.asarray, carry)
    packed = carries.pack(carry | {"key": (keys := jax.random.split(jax.random.key(1), 3))})
    initial = jax.tree.map(jnp.ones_like, carry) | {"key": keys[::-1]}
    assert packed.shape == (3, carries.packed_size(initial))
    unpacked = carries.unpack(packed.at[2].set(0), initial)
    assert (unpacked.pop("key") == keys[jnp.array([0, 1, 0])]).all()
    for ours, theirs in zip(jax.tree.leaves(unpacked), jax.tree.leaves(carry), strict=True):
        assert ours.dtype == theirs.dtype
        assert (ours[:2] == theirs[:2]).all()
        assert (ours[2] == 1).all()
