"""The seed and the number of environments define the experiment; timing and layout do not."""

import random
import time

import jax.numpy as jnp
import numpy as np
import pytest
from support import ALGORITHMS, TINY, largest_difference, train

from cleanjax.actors.host_collector import HostCollector
from cleanjax.training import Actors, Learner

pytestmark = pytest.mark.usefixtures("here")
FIVE_UPDATES = f"{TINY} --total-timesteps 320"


@pytest.mark.long
@pytest.mark.parametrize(
    ("algorithm", "flags", "layouts"),
    [
        (
            "ppo",
            "--normalize-reward",
            [
                "--learner-device-ids 1 2 --async-batch-size 2",
                "--learner-device-ids 3 1 0 2 --actor-device-ids 0 3 --num-actor-threads 2",
            ],
        ),
        ("impala", "", ["--learner-device-ids 0 1 2 3 --num-actor-threads 2"]),
        ("appo", "--recurrent gru --recurrent-size 8 --bptt-length 4", ["--learner-device-ids 0 1"]),
    ],
)
def test_every_layout_gives_the_same_parameters(algorithm, flags, layouts):
    plain = train(algorithm, f"{FIVE_UPDATES} {flags}")
    for index, layout in enumerate(layouts):
        other = train(algorithm, f"{FIVE_UPDATES} {flags} {layout}", f"run{index}")
        assert largest_difference(plain, other) < 1e-4
        assert other.summary["episodic_return"] == plain.summary["episodic_return"]


@pytest.mark.long
def test_chunks_in_threads_give_the_same_update_as_a_whole_minibatch():
    flags = "--env-id Pong-v5 --preset fast --precision float32 --optimizer rmsprop --num-envs 2 --num-steps 10"
    flags += " --num-minibatches 2 --total-timesteps 40"
    whole = train("ppo", flags)
    chunked = train("ppo", f"{flags} --gradient-accumulation-steps 3 --learner-device-ids 1 2", "chunked")
    assert largest_difference(whole, chunked) < 1e-5
    assert chunked.column("losses/grad_norm") == pytest.approx(whole.column("losses/grad_norm"), rel=1e-3)


@pytest.mark.long
def test_sequences_in_threads_give_the_same_update_as_one_scan(monkeypatch):
    flags = f"{FIVE_UPDATES} --recurrent lstm --recurrent-size 8 --recurrent-layers 2 --bptt-length 4"
    scanned = train("ppo", flags)
    # Three sequences to a chunk, so that the last of a minibatch is padded.
    monkeypatch.setattr("cleanjax.hardware.chunking.chunk_samples", lambda *_: 12)
    assert 0 < largest_difference(scanned, train("ppo", flags, "chunks")) < 1e-4


@pytest.mark.long
def test_accumulation_changes_neither_the_schedule_nor_the_result():
    flags = f"{TINY} --total-timesteps 640 --learning-rate 1e-3"
    runs = [train("ppo", f"{flags} --gradient-accumulation-steps {n}", f"run{n}") for n in (1, 2, 4)]
    for run in runs:
        assert run.column("charts/learning_rate")[5] == pytest.approx(5e-4)
        assert largest_difference(runs[0], run) < 1e-4


def test_random_sleeps_in_the_actors_change_no_bit(monkeypatch):
    flags = f"{FIVE_UPDATES} --num-actor-threads 2"
    calm, other_seed = train("ppo", flags), train("ppo", f"{flags} --seed 2", "other")
    step = HostCollector.step
    monkeypatch.setattr(HostCollector, "step", lambda *args: (time.sleep(random.random() / 100), step(*args)))
    restless = train("ppo", flags, "restless")
    assert restless.summary["params_sha256"] == calm.summary["params_sha256"] != other_seed.summary["params_sha256"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_what_an_ignored_step_holds_changes_nothing(algorithm, monkeypatch):
    flags = f"{TINY} --env-kwargs max_episode_steps=4 --total-timesteps 448 --normalize-reward"
    clean, receive, ignored_rows = train(algorithm, flags), Actors.receive, set()

    def corrupt(actors):
        rollout = receive(actors)
        valid = rollout.valid
        ignored_rows.update(np.flatnonzero(~np.asarray(valid).all(axis=(0, 2))))
        return rollout._replace(
            action=jnp.where(valid[..., None], rollout.action, 1 - rollout.action),
            log_prob=jnp.where(valid, rollout.log_prob, -1000),
            reward=jnp.where(valid, rollout.reward, 1e6),
        )

    monkeypatch.setattr(Actors, "receive", corrupt)
    corrupted = train(algorithm, flags, "corrupted")
    assert {0, 7} <= ignored_rows
    np.testing.assert_equal(corrupted.arrays, clean.arrays)
    for name in [name for name in clean.points[0] if name.startswith("losses/")]:
        assert corrupted.column(name) == clean.column(name)


@pytest.mark.parametrize(("flags", "lag"), [("", 1), ("--no-concurrency", 0)])
def test_the_lag_is_exact_and_the_learner_reproduces_the_actors(flags, lag, monkeypatch):
    """With memory, and with episodes that end in the middle of rollouts."""
    normalise, policies, gaps, ended = Learner.normalise, [], [], []

    def spy(learner, state, rollout):
        policies.append(state.policy)
        acted = policies[max(0, len(policies) - 1 - lag)]
        replays = [learner.replay(policy, rollout) for policy in (acted, state.policy)]
        np.testing.assert_allclose(replays[0].log_prob, rollout.log_prob, atol=1e-5)
        np.testing.assert_allclose(replays[0].value, rollout.value, atol=1e-4)
        gaps.append(float(np.abs(replays[1].value - rollout.value).max()))

        carry, valid = np.abs(rollout.carry[0]).sum(-1), np.asarray(rollout.valid[0])[3::4]
        assert carry.shape == (3, 8), "only what backpropagation starts from is stored"
        assert not carry[1:][~valid].any(), "no state crosses episodes"
        assert carry[1:][valid].all(), "a final observation is valued with its episode's state"
        ended.append((~valid).any())
        return normalise(learner, state, rollout)

    monkeypatch.setattr(Learner, "normalise", spy)
    memory = "--recurrent lstm --recurrent-size 8 --recurrent-layers 2 --bptt-length 4"
    train("ppo", f"{FIVE_UPDATES} --env-kwargs max_episode_steps=5 {memory} {flags}")
    assert [gap > 1e-3 for gap in gaps] == [False] + [bool(lag)] * 4
    assert any(ended)


@pytest.mark.long
@pytest.mark.parametrize("learner", [0, 1], ids=["shared", "its own"])
def test_the_accelerators_path_gives_the_cpus_result(learner, monkeypatch):
    """Plain convolutions, in chunks from the host or in one scan, here on a CPU."""
    flags = "--env-id Pong-v5 --preset fast --precision float32 --optimizer rmsprop --smoke-test"
    on_cpu = train("ppo", flags)
    monkeypatch.setattr("cleanjax.hardware.devices.accelerated", lambda: True)
    accelerated = train("ppo", f"{flags} --learner-device-ids {learner} --gradient-accumulation-steps 2", "other")
    assert largest_difference(on_cpu, accelerated) < 1e-5
