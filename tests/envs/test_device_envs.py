"""Environments that are written in JAX: how they are named, how their episodes end, and what they may get wrong."""

import sys

import gymnax
import jax
import jax_envs
import numpy as np
import pytest
from gymnax.wrappers import FlattenObservationWrapper

from cleanjax.envs.catalogue import describe, open_envs
from cleanjax.errors import UsageError

pytestmark = pytest.mark.usefixtures("here")


def played(spec, steps, envs=1):
    """Each field of the time steps, as `[steps + 1, envs, ...]`."""
    batch = open_envs(spec, range(envs))
    answers = [batch.recv()]
    for _ in range(steps):
        batch.send([np.zeros((envs, *part.shape), part.dtype) for part in spec.spaces.action])
        answers.append(batch.recv())
    return jax.tree.map(lambda *rows: np.array(rows), *(each._replace(info=None) for each in answers))


@pytest.mark.parametrize(
    ("kwargs", "limit", "length", "terminated", "truncated"),
    [
        ({}, None, 5, False, True),
        ({"ends_at": 3}, None, 3, True, False),
        ({"ends_at": 5}, None, 5, True, True),
        ({"max_steps_in_episode": 2}, None, 2, False, True),
        ({}, 7, 7, False, True),
    ],
)
def test_a_time_limit_is_told_from_an_ending_and_shows_the_last_view(kwargs, limit, length, terminated, truncated):
    steps = played(describe("jax_envs:Clock", kwargs, max_episode_steps=limit), length + 2)
    assert steps.obs[0][:, 0, 0].tolist() == [*range(length + 1), 0, 1]
    assert steps.reward[:, 0].tolist() == [0, *[1] * length, 0, 1]
    assert np.flatnonzero(steps.terminated).tolist() == [length] * terminated
    assert np.flatnonzero(steps.truncated).tolist() == [length] * truncated


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [("gymnax::CartPole-v1", {"max_steps_in_episode": 3}), (" Gymnax::breakout-minatar", {"max_steps_in_episode": 3})],
)
def test_the_suites_own_time_limits_are_no_endings(env_id, kwargs):
    steps = played(describe(env_id, kwargs), 3)
    assert (steps.truncated[:, 0].tolist(), steps.terminated.any()) == ([False, False, False, True], False)


def test_a_state_that_starts_as_integers_keeps_its_fractions():
    assert played(describe("jax_envs:Falling"), 3).obs[0][:, 0].tolist() == [0, 0, 0.25, 0.75]


@pytest.mark.parametrize("envs", [3, 150])
def test_every_episode_starts_from_a_fresh_draw_and_few_resets_are_computed(envs):
    computed = []

    class Counted(jax_envs.Clock):
        def reset_env(self, key, params):
            jax.debug.callback(computed.append, key)
            return super().reset_env(key, params)

    steps = played(describe(Counted), 17, envs)
    first_draws = steps.obs[0][::6, :, 1]
    assert len(np.unique(first_draws)) == 3 * envs
    np.testing.assert_array_equal(steps.obs[0][..., 1], first_draws.repeat(6, 0))
    assert len(computed) == 3 * envs


@pytest.mark.parametrize(
    "source", [jax_envs.Clock, jax_envs.Clock(), lambda: jax_envs.Clock(), (jax_envs.Clock(), jax_envs.ClockParams())]
)
def test_a_class_an_instance_a_factory_and_gymnaxs_pair_are_all_taken(source):
    spec = describe(source)
    assert (spec.backend, spec.env_id, spec.max_episode_steps, spec.from_python) == ("jax", "Clock", 5, True)
    assert "jax_envs.py" in [path.name for path in spec.source_files]


@pytest.mark.parametrize(
    ("source", "kwargs", "message"),
    [
        ("gymnas::CartPole-v1", {}, "no suite 'gymnas'; try gymnax, pgx"),
        ("gymnax::Cartpole", {}, "is not in gymnax; try CartPole-v1"),
        ("gymnax::CartPole-v1", {"gravty": 1}, "there is no gravty; the parameters are .*gravity"),
        ("pgx::minatar-asterix", {"sticky": 0}, "--env-kwargs: .*sticky"),
        ("pgx::tic_tac_toe", {}, "2 players who take turns"),
        ("jax_envs:Clock", {"width": 3}, r"observation has the shape \(2,\), but its space says \(3,\)"),
        ("jax_envs:Clock", {"pay": np.ones(2)}, "gave 2 rewards in one step"),
        ("jax_envs:Branching", {}, "cannot be compiled: .* Use jnp.where"),
        (lambda: FlattenObservationWrapper(gymnax.make("CartPole-v1")[0]), {}, "give the environment itself"),
    ],
)
def test_a_mistake_gets_one_line(source, kwargs, message):
    with pytest.raises(UsageError, match=message) as refusal:
        describe(source, kwargs)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(("suite", "packages"), [("pgx", "pgx"), ("craftax", "--no-deps craftax imageio")])
def test_a_suite_that_is_not_installed_says_how_to_get_it(suite, packages, monkeypatch):
    monkeypatch.setitem(sys.modules, suite, None)
    with pytest.raises(UsageError, match=f"pip install {packages}$"):
        describe(f"{suite}::2048")
