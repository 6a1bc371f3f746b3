"""APPO, as in RLlib and IMPACT (Luo et al. 2020, arXiv 1912.00167), by default on Atari.

Three policies meet in the loss. The behaviour policy acted, one update ago. The target policy is a
frozen copy, refreshed every few updates; V-trace corrects the data towards it. The current policy learns,
and is clipped to stay near the target. With --no-vtrace and --target-update-period 0 this is Sample
Factory's variant, anchored at the policy that each update starts from.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from cleanjax.rl import losses, returns
from cleanjax.training import (
    LEARNERS,
    Actors,
    Agent,
    Argv,
    Arrays,
    CoreFactory,
    Count,
    EncoderFactory,
    Fraction,
    Index,
    Learner,
    Policy,
    Positive,
    Replay,
    Result,
    Rollout,
    Settings,
    State,
    Weight,
    average,
    by_family,
    global_devices,
    local_devices,
    publish,
    reusing,
    start_run,
)


@dataclass(frozen=True)
class Args(Settings):
    """APPO."""

    update_epochs: Count = by_family(2)
    """The number of epochs, or passes, over each rollout. Each one starts from new value targets."""
    vtrace: bool = True
    """Estimate advantages with V-trace instead of GAE."""
    gae_lambda: Fraction = by_family(0.95)
    """The lambda of V-trace or GAE."""
    target_update_period: Index = by_family(2)
    """The number of updates between refreshes of the target network. With 0 there is no such network."""
    norm_adv: bool = by_family(True)
    """Standardise the advantages of each minibatch."""
    clip_coef: Positive = by_family(0.3)
    """The clip range: how far the probability ratio may move from 1."""
    value_clip: Positive | None = None
    """Clip the change of the value within an epoch to this, in the units that the critic learns in."""
    center_values: bool = by_family(False)
    """With --normalize-value, solve for the critic's constant term and let its network learn only the rest."""
    kl_penalty: bool = False
    """Add the KL divergence from the target policy to the loss, with an adaptive coefficient."""
    kl_coef: Weight = 1.0
    """The initial coefficient of that penalty."""
    kl_target: Positive = 0.01
    """The KL divergence that the penalty's coefficient is adapted to reach."""


def make_targets(
    args: Args, policy: Policy, rollout: Rollout, target: Replay, current: Replay
) -> tuple[Policy, Arrays]:
    """What stays fixed during a pass: from the target's policy and the current critic. `[T + 1, B]`."""
    value = current.value
    if args.center_values:
        policy, value = policy.center_values(rollout, value, args.gamma)
    if args.vtrace:
        estimate = returns.vtrace(rollout, value, target.log_prob, gamma=args.gamma, trace=args.gae_lambda)
        # V-trace's advantage already holds the importance weight.
        weight = jnp.ones_like(target.log_prob)
    else:
        estimate = returns.gae(rollout, value, gamma=args.gamma, gae_lambda=args.gae_lambda)
        weight = losses.behaviour_weight(anchor_log_prob=target.log_prob, behaviour_log_prob=rollout.log_prob)
    policy = policy.track_values(estimate.value_target, rollout.valid)
    return policy, {
        "advantage": estimate.advantage / policy.value_unit,
        "value_target": estimate.value_target,
        "start_value": value,
        "weight": weight,
        "target_dist": target.dist,
        "anchor_log_prob": jnp.maximum(target.log_prob, rollout.log_prob - jnp.log(2.0)),
    }


def loss(
    args: Args, agent: Agent, policy: Policy, rollout: Rollout, targets: Arrays, coefs: Arrays
) -> tuple[Array, Arrays]:
    """The loss and metrics of each sample. The learner averages them over the valid ones."""
    out = agent.unroll(policy, rollout)
    # current / max(target, behaviour / 2)
    ratio = jnp.exp(out.dist.log_prob(rollout.action) - targets["anchor_log_prob"])
    kl = targets["target_dist"].kl(out.dist)

    policy_loss = targets["weight"] * losses.clipped_surrogate(ratio, targets["advantage"], args.clip_coef)
    value_loss = losses.value_error(
        out.value,
        targets["value_target"],
        unit=policy.value_unit,
        start=targets["start_value"],
        clip=args.value_clip,
    )
    exploration_loss = losses.exploration_loss(out.dist, args.exploration)
    total = policy_loss + args.vf_coef * value_loss + coefs["ent_coef"] * exploration_loss

    return total + coefs["kl_coef"] * kl if args.kl_penalty else total, {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": out.dist.entropy(),
        "approx_kl": kl,
        "clipfrac": jnp.abs(ratio - 1) > args.clip_coef,
    }


def initial_extras(args: Args, policy: Policy) -> Arrays:
    target = policy if args.target_update_period > 1 else None
    return {"target": target, "target_refreshes": 0, "kl_coef": args.kl_coef, "rate_scale": 1.0}


def adapt(args: Args, state: State, update: int, kls: dict[str, float]) -> State:
    """After an update: the coefficients follow their KLs, and the target network is refreshed when due."""
    extras = state.extras
    if args.adaptive_lr_kl is not None:
        scale = losses.adapt_rate_scale(extras["rate_scale"], kls["update_kl"], args.adaptive_lr_kl)
        state = state.with_extras(rate_scale=scale)
    if args.kl_penalty:
        kl_coef = losses.follow_kl(extras["kl_coef"], kls["target_kl"], args.kl_target, too_high=1.5, too_low=0.5)
        # Without a floor it could never climb back.
        state = state.with_extras(kl_coef=max(kl_coef, 1e-6))
    if args.target_update_period and update % args.target_update_period == 0:
        target = None if extras["target"] is None else state.policy
        state = state.with_extras(target=target, target_refreshes=extras["target_refreshes"] + 1)
    return state


def main(argv: Argv = None, encoder: EncoderFactory | None = None, core: CoreFactory | None = None) -> Result:
    with start_run(Args, argv, defaults="appo", script=__file__, encoder=encoder, core=core) as run:
        args = run.args
        actor_devices = local_devices(args.actor_device_ids)
        learner_devices = global_devices(args.learner_device_ids)

        # Every learner device holds the whole policy (axis None) and its own environments' steps (axis 0).
        pmap = partial(reusing(jax.pmap), axis_name=LEARNERS, devices=learner_devices)
        prepare = pmap(partial(make_targets, args), in_axes=(None, 0, 0, 0), out_axes=(None, 0))
        learner = Learner(run, pmap, partial(loss, args, run.agent), "advantage" if args.norm_adv else None)
        state = learner.initial_state(partial(initial_extras, args))

        def update(state: State, rollout: Rollout, coefs: dict[str, float]) -> tuple[State, dict[str, float]]:
            state, rollout = learner.normalise(state, rollout)
            start = current = learner.replay(state.policy, rollout)
            # A target that is refreshed after every update is the current policy, and needs no copy.
            target = current if state.extras["target"] is None else learner.replay(state.extras["target"], rollout)
            coefs = coefs | {"kl_coef": state.extras["kl_coef"] * args.kl_penalty}

            epochs = []
            for epoch in range(args.update_epochs):
                if epoch > 0:
                    current = learner.replay(state.policy, rollout)
                policy, targets = prepare(state.policy, rollout, target, current)
                state, metrics = learner.epoch(state._replace(policy=policy), rollout, targets, coefs, epoch)
                epochs.append(metrics)

            metrics = average(epochs) | {"charts/kl_coef": coefs["kl_coef"]}
            metrics["explained_variance"] = learner.explained_variance(current.value, targets["value_target"], rollout)
            if args.adaptive_lr_kl is not None or args.kl_penalty:
                end = learner.replay(state.policy, rollout)
                metrics |= {"update_kl": learner.kl(start, end, rollout), "target_kl": learner.kl(target, end, rollout)}
            state = adapt(args, state, run.progress.update + 1, metrics)
            return state, metrics | {"stats/target_refreshes": state.extras["target_refreshes"]}

        actors = Actors(run, actor_devices)
        if args.concurrency:
            # This head start keeps the actors one rollout ahead for good.
            actors.collect(state.policy)
        for _ in run.updates():
            actors.collect(state.policy)
            rollout = actors.receive()
            coefs = run.coefficients(state.extras["rate_scale"])
            state, metrics = (state, {}) if args.sampler_only else update(state, rollout, coefs)
            run.record(state, coefs, metrics)

    return publish(run)


if __name__ == "__main__":
    main()
