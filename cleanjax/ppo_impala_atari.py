"""PPO (Schulman et al. 2017, arXiv 1707.06347), by default with IMPALA's network on Atari.

Acting overlaps learning, so each rollout comes from a policy that is one update old. The objective is
therefore the decoupled one (Hilton et al. 2021, arXiv 2110.00641): it stays near the policy that the
update starts from, and weights each sample by how much likelier that policy makes it than the one that
acted. With --no-concurrency the two are the same, and this is plain PPO.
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
    Learner,
    Policy,
    Positive,
    Replay,
    Result,
    Rollout,
    Settings,
    State,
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
    """Asynchronous PPO."""

    update_epochs: Count = by_family(4)
    """The number of epochs, or passes, over each rollout."""
    gae_lambda: Fraction = 0.95
    """The lambda of generalised advantage estimation."""
    norm_adv: bool = by_family(True)
    """Standardise the advantages of each minibatch."""
    clip_coef: Positive = by_family(0.2)
    """The clip range: how far the probability ratio may move from 1."""
    value_clip: Positive | None = None
    """Clip the change of the value within an update to this, in the units that the critic learns in."""
    center_values: bool = by_family(False)
    """With --normalize-value, solve for the critic's constant term and let its network learn only the rest."""
    target_kl: Positive | None = None
    """Skip an update's remaining epochs once it has changed the policy by more than this KL divergence."""


def make_targets(args: Args, policy: Policy, rollout: Rollout, start: Replay) -> tuple[Policy, Arrays]:
    """What stays fixed during an update. All arrays are `[T + 1, B]`."""
    value = start.value
    if args.center_values:
        policy, value = policy.center_values(rollout, value, args.gamma)
    advantage, value_target = returns.gae(rollout, value, gamma=args.gamma, gae_lambda=args.gae_lambda)
    policy = policy.track_values(value_target, rollout.valid)
    return policy, {
        "advantage": advantage / policy.value_unit,
        "value_target": value_target,
        "start_value": value,
        "start_log_prob": start.log_prob,
        "weight": losses.behaviour_weight(anchor_log_prob=start.log_prob, behaviour_log_prob=rollout.log_prob),
    }


def loss(
    args: Args, agent: Agent, policy: Policy, rollout: Rollout, targets: Arrays, coefs: Arrays
) -> tuple[Array, Arrays]:
    """The loss and metrics of each sample. The learner averages them over the valid ones."""
    out = agent.unroll(policy, rollout)
    log_ratio = out.dist.log_prob(rollout.action) - targets["start_log_prob"]
    ratio = jnp.exp(log_ratio)

    policy_loss = targets["weight"] * losses.clipped_surrogate(ratio, targets["advantage"], args.clip_coef)
    value_loss = losses.value_error(
        out.value,
        targets["value_target"],
        unit=policy.value_unit,
        start=targets["start_value"],
        clip=args.value_clip,
    )
    exploration_loss = losses.exploration_loss(out.dist, args.exploration)

    return policy_loss + args.vf_coef * value_loss + coefs["ent_coef"] * exploration_loss, {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": out.dist.entropy(),
        "approx_kl": targets["weight"] * losses.approximate_kl(log_ratio),
        "clipfrac": jnp.abs(ratio - 1) > args.clip_coef,
    }


def main(argv: Argv = None, encoder: EncoderFactory | None = None, core: CoreFactory | None = None) -> Result:
    with start_run(Args, argv, defaults="ppo", script=__file__, encoder=encoder, core=core) as run:
        args = run.args
        actor_devices = local_devices(args.actor_device_ids)
        learner_devices = global_devices(args.learner_device_ids)

        # Every learner device holds the whole policy (axis None) and its own environments' steps (axis 0).
        pmap = partial(reusing(jax.pmap), axis_name=LEARNERS, devices=learner_devices)
        prepare = pmap(partial(make_targets, args), in_axes=(None, 0, 0), out_axes=(None, 0))
        learner = Learner(run, pmap, partial(loss, args, run.agent), "advantage" if args.norm_adv else None)
        state = learner.initial_state(lambda policy: {"rate_scale": 1.0})

        def update(state: State, rollout: Rollout, coefs: dict[str, float]) -> tuple[State, dict[str, float]]:
            state, rollout = learner.normalise(state, rollout)
            follows_kl = args.target_kl is not None or args.adaptive_lr_kl is not None
            # If this very policy acted, the rollout already holds what it thinks.
            replays = args.concurrency or args.normalize_obs or follows_kl
            start = learner.replay(state.policy, rollout) if replays else Replay(rollout.log_prob, rollout.value)
            policy, targets = prepare(state.policy, rollout, start)
            state = state._replace(policy=policy)

            passes = args.update_epochs if args.target_kl is None else 1
            parts, kl = [], 0.0
            for epoch in range(0, args.update_epochs, passes):
                state, metrics = learner.epoch(state, rollout, targets, coefs, epoch, passes)
                parts.append(metrics)
                if follows_kl:
                    kl = learner.kl(start, learner.replay(state.policy, rollout), rollout)
                if args.target_kl is not None and kl > args.target_kl:
                    break

            metrics = average(parts) | {"stats/epochs": epoch + passes} | ({"update_kl": kl} if follows_kl else {})
            metrics["explained_variance"] = learner.explained_variance(start.value, targets["value_target"], rollout)
            scale = losses.adapt_rate_scale(state.extras["rate_scale"], kl, args.adaptive_lr_kl)
            return state.with_extras(rate_scale=scale), metrics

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
