"""The pure functions, on worked numbers and on seeded random inputs."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
import scipy.stats

from cleanjax import appo_atari, impala_atari, ppo_impala_atari
from cleanjax.learner import minibatches
from cleanjax.rl import losses, returns, seeds
from cleanjax.rl.distributions import Distribution, choice_log_probs, sampling_noise
from cleanjax.rl.normalisers import LEARNERS, Moments
from cleanjax.rl.optimizers import make_optimizer, take_step
from cleanjax.rl.rewards import RewardRule
from cleanjax.rl.spaces import Part, Spaces
from cleanjax.training import Policy, Replay, Rollout, State


def approx(expected, **tolerance):
    return pytest.approx(np.asarray(expected).tolist(), **tolerance)


def column(*values):
    return jnp.array(values, jnp.float32)[:, None]


def rollout_of(reward, terminated=None, truncated=None, log_prob=None):
    """`[T + 1, B]`, in which the step after each ending is ignored."""
    terminated, truncated = (
        np.zeros(reward.shape, bool) if x is None else np.array(x, bool) for x in (terminated, truncated)
    )
    valid = ~np.roll(terminated | truncated, 1, 0)
    valid[0], valid[-1] = True, False
    zeros = jnp.zeros(reward.shape)
    log_prob = zeros if log_prob is None else log_prob
    return Rollout((), None, zeros[..., None], log_prob, zeros, reward, *map(jnp.array, (terminated, truncated, valid)))


ESTIMATORS = [
    lambda rollout, value, gamma: returns.gae(rollout, value, gamma=gamma, gae_lambda=0.95),
    lambda rollout, value, gamma: returns.vtrace(rollout, value, rollout.log_prob, gamma=gamma),
]


@pytest.mark.parametrize("estimate", ESTIMATORS)
@pytest.mark.parametrize(("terminated", "truncated", "advantage"), [(0, 1, 8), (1, 0, -1), (1, 1, -1)])
def test_only_a_time_limit_bootstraps(estimate, terminated, truncated, advantage):
    rollout = rollout_of(column(1, 0), column(terminated, 0), column(truncated, 0))
    assert estimate(rollout, column(2, 10), 0.9).advantage[0, 0] == approx(advantage)


@pytest.mark.parametrize("estimate", ESTIMATORS)
def test_no_value_leaks_from_the_next_episode(estimate):
    rollout = rollout_of(column(0, 0, 0, 0, 0), truncated=column(0, 1, 0, 0, 0))
    assert estimate(rollout, column(1, 1, 1, 100, 100), 1.0).advantage[:, 0].tolist() == [0] * 5


def test_vtrace_on_policy_gives_discounted_returns():
    rollout = rollout_of(column(0, 0, 1, 0))
    targets = returns.vtrace(rollout, column(0, 0, 0, 0), rollout.log_prob, gamma=0.9).value_target
    assert targets[:3, 0].tolist() == approx([0.81, 0.9, 1])


@pytest.mark.parametrize("seed", range(5))
def test_gae_and_vtrace_agree_with_rlax_episode_by_episode(seed):
    rng = np.random.default_rng(seed)
    reward, value, behaviour, current = (column(*row) for row in rng.normal(size=(4, 21)))
    gamma, trace = rng.uniform(0.5, 1, 2).tolist()
    terminated, truncated = np.arange(21)[:, None] == 5, np.arange(21)[:, None] == 12
    rollout = rollout_of(reward, terminated, truncated, behaviour)
    gae = returns.gae(rollout, value, gamma=gamma, gae_lambda=trace)
    vtrace = returns.vtrace(rollout, value, current, gamma=gamma, trace=trace)
    for start, stop in [(0, 6), (7, 13), (14, 20)]:
        steps = np.s_[start:stop, 0]
        values, discount = value[start : stop + 1, 0], gamma * ~terminated[steps]
        expected = rlax.truncated_generalized_advantage_estimation(reward[steps], discount, trace, values)
        np.testing.assert_allclose(gae.advantage[steps], expected, atol=1e-5)
        rho = jnp.exp(current - behaviour)[steps]
        theirs = rlax.vtrace_td_error_and_advantage(values[:-1], values[1:], reward[steps], discount, rho, trace)
        np.testing.assert_allclose((vtrace.value_target - value)[steps], theirs.errors, atol=1e-5)
        np.testing.assert_allclose(vtrace.advantage[steps], theirs.pg_advantage, atol=1e-5)


def moments_on_devices(samples, valid):
    return jax.pmap(Moments.of, LEARNERS, out_axes=None)(jnp.array(samples), jnp.array(valid))


@pytest.mark.parametrize(("advantages", "expected"), [([1, 2, 3], [-1.2247, 0, 1.2247]), ([7, 7, 7], [0, 0, 0])])
def test_advantages_are_standardised_over_all_devices(advantages, expected):
    moments = moments_on_devices(np.float32([*advantages, 1e9]).reshape(2, 2), [[True, True], [True, False]])
    assert moments.standardise(np.float32(advantages)).tolist() == approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_merged_moments_are_those_of_all_valid_samples(seed):
    rng = np.random.default_rng(seed)
    samples = rng.normal(rng.normal(1000, 5, (3, 1, 1, 1)), 2, (3, 2, 50, 4)).astype(np.float32)
    valid = rng.random((3, 2, 50)) < 0.7
    moments = Moments.empty((4,))
    for batch in zip(samples, valid, strict=True):
        moments = moments.merge(moments_on_devices(*batch))
    np.testing.assert_allclose(moments.mean, samples[valid].mean(0, dtype=float), rtol=1e-5)
    np.testing.assert_allclose(moments.variance, samples[valid].var(0, dtype=float), rtol=1e-3)


def optimizer(name, max_grad_norm=0):
    return make_optimizer(
        name, max_grad_norm=max_grad_norm, betas=(0.9, 0.999), adam_eps=1e-8, decay=0.99, rms_eps=0.01
    )


@pytest.mark.parametrize(("max_grad_norm", "step"), [(0, 3e-3), (0.01, 6e-4 * 0.01 / 0.011)])
def test_rmsprop_is_the_published_one(max_grad_norm, step):
    rmsprop = optimizer("rmsprop", max_grad_norm)
    direction, _ = rmsprop.update(jnp.array(0.1), rmsprop.init(jnp.zeros(())))
    assert -6e-4 * direction == approx(step, rel=1e-4)


def test_muon_takes_the_torso_and_adam_the_heads():
    rng = np.random.default_rng(0)
    gradient = {"torso": jnp.array(rng.normal(size=(3, 3, 8, 16))), "value_head": jnp.array(rng.normal(size=(8, 2)))}
    muon = optimizer("muon")
    direction, _ = jax.jit(muon.update)(gradient, muon.init(gradient), gradient)
    singular_values = np.linalg.svd(direction["torso"].reshape(72, 16), compute_uv=False)
    np.testing.assert_allclose(singular_values, 0.2 * 72**0.5, rtol=0.35)
    np.testing.assert_allclose(direction["value_head"], -np.sign(gradient["value_head"]), atol=1e-4)


def mixed_distribution(rng):
    logits, mean, log_std = (jnp.float32(rng.normal(size=size) / 2) for size in (5, 2, 2))
    return Distribution(choice_log_probs(logits, (2, 3), jnp.array([1, 1, 1, 0, 1], bool)), mean, log_std), logits


@pytest.mark.parametrize("seed", range(3))
def test_a_mixed_distribution_agrees_with_its_samples_and_with_scipy(seed):
    rng = np.random.default_rng(seed)
    (dist, logits), (other, _) = mixed_distribution(rng), mixed_distribution(rng)
    parts = Part((0,), "discrete", (2,), "int64", (0, 0), (1, 2)), Part((1,), "vector", (2,), "float32")
    actions = jax.vmap(dist.sample)(sampling_noise(rng, Spaces((), parts), 40_000))
    assert set(actions[:, 0].tolist()) == {0, 1}
    assert set(actions[:, 1].tolist()) == {0, 2}
    assert -dist.log_prob(actions).mean() == approx(dist.entropy(), abs=0.03)
    assert (dist.log_prob(actions) - other.log_prob(actions)).mean() == approx(dist.kl(other), rel=0.05)
    chosen = scipy.special.log_softmax(logits[:2])[1] + scipy.special.log_softmax(logits[2::2])[1]
    gaussian = scipy.stats.norm(dist.mean, np.exp(dist.log_std)).logpdf([0.3, -1]).sum()
    assert dist.log_prob(jnp.array([1, 2, 0.3, -1])) == approx(chosen + gaussian, rel=1e-5)


def two_arms(probability):
    probability = jnp.asarray(probability)
    nothing = jnp.zeros((*probability.shape, 0))
    return Distribution(jnp.log(jnp.stack([probability, 1 - probability], -1))[..., None, :], nothing, nothing)


def test_symmetric_kl_is_the_mean_of_both_directions():
    both = scipy.stats.entropy([0.9, 0.1], [0.5, 0.5]) + scipy.stats.entropy([0.5, 0.5], [0.9, 0.1])
    assert losses.exploration_loss(two_arms(0.9), "symmetric_kl") == approx(both / 2, rel=1e-5)


def test_a_clipped_value_gains_nothing_beyond_the_clip():
    error = losses.value_error(jnp.array([5.0, -1]), jnp.array([6.0, 6]), start=jnp.zeros(2), clip=1, unit=2)
    assert error.tolist() == approx([0.5 * 4**2 / 4, 0.5 * 7**2 / 4])


def policy_loss(module, args, behaviour, anchor, now, reward):
    """Of one step with V = 0, whose action has these probabilities."""
    rollout = rollout_of(column(reward, 0), log_prob=jnp.log(column(behaviour, 0.5)))
    start = Replay(jnp.log(column(anchor, 0.5)), column(0, 0), two_arms(column(anchor, 0.5)))
    replays = [start] if module is ppo_impala_atari else [start, start]
    policy, targets = module.make_targets(args, Policy({}, {}, None, None), rollout, *replays)
    agent = fixed_agent(column(now, 0.5), column(0, 0))
    return module.loss(args, agent, policy, rollout, targets, {"ent_coef": 0.0})[1]["policy_loss"][0, 0]


@pytest.mark.parametrize(("now", "reward"), [(0.55, 3), (0.8, 3), (0.8, -3), (0.2, 3), (0.2, -3)])
def test_without_a_lag_the_loss_is_plain_ppo(now, reward):
    plain = rlax.clipped_surrogate_pg_loss(jnp.array([now / 0.5]), jnp.array([float(reward)]), 0.2)
    assert policy_loss(ppo_impala_atari, ppo_impala_atari.Args(), 0.5, 0.5, now, reward) == approx(plain, rel=1e-5)


def test_a_sample_four_times_as_likely_has_weight_two_and_ratio_one():
    assert policy_loss(ppo_impala_atari, ppo_impala_atari.Args(), 0.1, 0.4, 0.4, 3) == approx(-2 * 1 * 3, rel=1e-5)


def test_appo_divides_by_the_larger_of_the_target_and_half_the_behaviour():
    rho, ratio = 0.1 / 0.8, 0.2 / 0.4
    assert policy_loss(appo_atari, appo_atari.Args(), 0.8, 0.1, 0.2, 3) == approx(-ratio * rho * 3, rel=1e-5)


def fixed_agent(probability, value):
    return SimpleNamespace(unroll=lambda *_: SimpleNamespace(dist=two_arms(probability), value=value))


def test_impalas_whole_loss():
    """Two steps with rewards 1 and 2, values 1, 2 and 3, and gamma 0.5. The first action has become half as likely."""
    rollout = rollout_of(column(1, 2, 0), log_prob=jnp.log(column(0.8, 0.25, 0.5)))
    args, agent = impala_atari.Args(gamma=0.5, vf_coef=0.5), fixed_agent(column(0.4, 0.5, 0.5), column(1, 2, 3))
    total, _ = impala_atari.loss(args, agent, Policy({}, {}, None, None), rollout, {}, {"ent_coef": 0.1, "count": 2})
    # The weights are 0.5 and 1, and the TD errors 1 and 1.5: advantages of 0.5 * (1 + 0.5 * 1.5) and of 1.5.
    first = 0.91629 * 0.875 + 0.5 * 0.5 * 0.875**2 - 0.1 * 0.67301
    second = 0.69315 * 1.5 + 0.5 * 0.5 * 1.5**2 - 0.1 * 0.69315
    assert total[:2, 0].tolist() == approx([2 * first, 2 * second], rel=1e-4)


def whole_loss(module, args, now, value, reward, **coefs):
    """Of one step that began with a value of 0, and with a probability of 0.5."""
    rollout = rollout_of(column(reward, 0), log_prob=jnp.log(column(0.5, 0.5)))
    start = Replay(rollout.log_prob, column(0, 0), two_arms(column(0.5, 0.5)))
    replays = [start] if module is ppo_impala_atari else [start, start]
    policy, targets = module.make_targets(args, Policy({}, {}, None, None), rollout, *replays)
    agent = fixed_agent(column(now, 0.5), column(value, 0))
    return module.loss(args, agent, policy, rollout, targets, {"ent_coef": 0.0} | coefs)[0][0, 0]


def test_appos_penalty_is_the_kl_from_the_target():
    # 0.5 ln(0.5 / 0.9) + 0.5 ln(0.5 / 0.1); the other direction would give 0.368.
    assert whole_loss(appo_atari, appo_atari.Args(kl_penalty=True), 0.9, 0, 0, kl_coef=3) == approx(
        3 * 0.51083, rel=1e-4
    )
    assert whole_loss(appo_atari, appo_atari.Args(), 0.9, 0, 0, kl_coef=3) == 0


@pytest.mark.parametrize("module", [ppo_impala_atari, appo_atari])
@pytest.mark.parametrize(("value", "clip", "error"), [(2, 0.5, 2.5), (2, None, 1), (0.25, 0.5, 2.75), (-1, 0.5, 4)])
def test_the_value_clip_in_the_whole_loss(module, value, clip, error):
    """The target and the advantage are 3."""
    total = whole_loss(module, module.Args(value_clip=clip, vf_coef=2), 0.5, value, 3)
    assert total == approx(-3 + 2 * 0.5 * error**2, rel=1e-5)


def on_one_device(function, *arguments):
    return jax.vmap(lambda _: function(*arguments), axis_name=LEARNERS, out_axes=None)(jnp.zeros(1))


@pytest.mark.parametrize("seed", range(4))
def test_a_normalisers_update_keeps_every_value(seed):
    rng = np.random.default_rng(seed)
    features, unit = rng.normal(size=(9, 5)), 10.0 ** rng.integers(-7, 7)
    head = {"kernel": jnp.float32(rng.normal(size=(5, 1))), "bias": jnp.float32(rng.normal(size=1))}
    policy = Policy({"value_head": head}, {}, None, Moments(*jnp.float32([20, 3 * unit, unit**2])))

    def values(policy):
        head, moments = policy.params["value_head"], policy.value_moments
        return (features @ head["kernel"] + head["bias"]) * moments.std + moments.mean

    moved = on_one_device(policy.track_values, jnp.float32(rng.normal(-40, 9, 30) * unit), jnp.ones(30, bool))
    assert moved.value_unit > 5 * policy.value_unit
    np.testing.assert_allclose(values(moved), values(policy), atol=1e-4 * unit)


@pytest.mark.parametrize("seed", range(6))
def test_centered_values_have_no_mean_td_error_wherever_they_began(seed):
    rng = np.random.default_rng(seed)
    gamma, ending = rng.choice([0.9, 0.995, 0.999]), rng.choice([0, 0.1])
    terminated, truncated = rng.random((2, 12, 5)) < [[[ending]], [[0.1]]]
    rollout = rollout_of(jnp.float32(rng.normal(3, 1, (12, 5))), terminated, truncated)
    value, policy = jnp.float32(rng.normal(size=(12, 5))), Policy({}, {}, None, Moments(*jnp.float32([1e6, 2, 9])))

    moved, centered = on_one_device(policy.center_values, rollout, value, gamma)
    td_error = returns.gae(rollout, centered, gamma=gamma, gae_lambda=0).advantage
    assert td_error[rollout.valid].mean() == pytest.approx(0, abs=1e-3)
    np.testing.assert_allclose(centered - value, moved.value_moments.mean - 2, rtol=1e-5)
    assert (moved.value_unit, moved.value_moments.seen) == (3, 20 * rollout.valid.sum())
    np.testing.assert_allclose(on_one_device(policy.center_values, rollout, value - 50, gamma)[1], centered, rtol=1e-3)


def test_values_that_have_no_finite_level_are_not_centered():
    assert on_one_device(lambda: returns.missing_offset(rollout_of(column(1, 1, 1)), column(0, 0, 0), gamma=1)) == 0


def test_the_critic_and_the_spread_move_at_their_own_rates_if_they_have_any():
    layers = {"narrow": jnp.ones((8, 64)), "wide": jnp.ones((256, 64)), "bias": jnp.ones(640)}
    ones = {"torso": layers, "critic_torso": layers, "value_head": jnp.ones((64, 1)), "log_std": jnp.ones(3)}

    def moves(**rates):
        return jax.tree.map(lambda x: float(x.mean()) - 1, take_step(ones, ones, {"learning_rate": 1.0, **rates}))

    assert set(jax.tree.leaves(moves())) == {1}
    assert moves(critic_learning_rate=8.0, std_learning_rate=3.0) == {
        "torso": {"narrow": 1, "wide": 1, "bias": 1},
        "critic_torso": {"narrow": 8, "wide": 2, "bias": 8},
        "value_head": 8,
        "log_std": 3,
    }


def test_a_new_critic_starts_near_targets_that_are_all_alike():
    head = {"kernel": jnp.zeros((2, 1)), "bias": jnp.zeros(1)}
    policy = Policy({"value_head": head}, {}, None, Moments.empty())
    moved = on_one_device(policy.track_values, jnp.full(8, 1000.0), jnp.ones(8, bool))
    assert (moved.params["value_head"]["bias"][0], moved.value_moments.standardise(1000.0)) == approx((-1, 1))


@pytest.mark.parametrize("constant", [0.1, 1e-7, 12345.678])
def test_a_constant_is_standardised_to_zero(constant):
    samples = np.full((2, 5001), constant, np.float32)
    assert (
        Moments.empty().merge(moments_on_devices(samples, np.ones(samples.shape, bool))).standardise(samples[0, 0]) == 0
    )


def test_rewards_are_scaled_then_clipped_then_normalised_across_rollouts():
    rule, valid = RewardRule(scale=0.5, clip=2), np.array(column(1, 1, 0, 1, 0), bool)
    arguments = column(2, 100, 7, -2, 7), valid
    assert on_one_device(rule.prepare, *arguments, None, jnp.zeros(1), 0.5)[0][:, 0].tolist() == [1, 2, 0, -1, 0]
    reward, moments, later = on_one_device(rule.prepare, *arguments, Moments.empty(), jnp.array([4.0]), 0.5)
    spread = np.std([0.5 * 4 + 1, 0.5 * 3 + 2, -1])
    assert (reward[:, 0].tolist(), later[0]) == (approx(np.array([1, 2, 0, -1, 0]) / spread), -1)
    assert rule.undo(reward[0, 0], moments) == approx(2)


def test_explained_variance():
    target, valid = column(1, 2, 3, 4, 99), np.array(column(1, 1, 1, 1, 0), bool)
    for value, expected in [(target + 5, 1), (0 * target, 0), (target / 2, 0.75), (-target, -3)]:
        assert on_one_device(returns.explained_variance, value, target, valid) == approx(expected, abs=1e-6)


@pytest.mark.parametrize(("kl", "scale", "kl_coef"), [(0.021, 1 / 1.5, 1.5), (0.01, 1, 1), (0.004, 1.5, 0.5)])
def test_coefficients_follow_the_kl(kl, scale, kl_coef):
    args = appo_atari.Args(adaptive_lr_kl=0.01, kl_penalty=True)
    extras = appo_atari.adapt(
        args, State(None, appo_atari.initial_extras(args, None)), 1, {"update_kl": kl, "target_kl": kl}
    ).extras
    assert (extras["rate_scale"], extras["kl_coef"]) == approx((scale, kl_coef))


@pytest.mark.parametrize(
    "shuffle",
    [
        lambda rng, devices: minibatches.shuffled_steps(rng, steps=6, envs=12, devices=devices, count=3),
        lambda rng, devices: minibatches.shuffled_steps(rng, steps=6, envs=12, devices=devices, count=3, group=3),
        lambda rng, devices: minibatches.shuffled_sequences(rng, steps=6, length=2, envs=12, devices=devices, count=3),
    ],
)
def test_minibatches_cover_every_step_once_whatever_the_devices_and_chunks(shuffle):
    def samples(devices, chunk):
        chunks = minibatches.cut_into_chunks(shuffle(np.random.default_rng(0), devices), chunk)
        found = [[] for _ in range(3)]
        for (device, minibatch, *_), position in np.ndenumerate(chunks):
            if position != minibatches.PADDING:
                step, env = divmod(int(position), 12 // devices)
                found[minibatch].append((step, device * 12 // devices + env))
        return [sorted(each) for each in found]

    assert samples(1, 100) == samples(2, 5) == samples(4, 1)
    assert sorted(step for each in samples(2, 5) for step in each) == list(np.ndindex(6, 12))


def test_no_two_environments_share_a_seed_and_evaluation_has_its_own():
    training = {seed for run in (1, 2, 3) for seed in seeds.training_seeds(run, range(256))}
    assert len(training) == 768
    assert max(training) < seeds.SEED_RANGE <= min(seeds.evaluation_seeds(1, range(256)))
    assert training.isdisjoint(seeds.training_seeds(1, range(256), first_update=5))
