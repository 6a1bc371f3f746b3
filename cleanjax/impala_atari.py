"""IMPALA (Espeholt et al. 2018, arXiv 1802.01561), by default with its deep network on Atari.

Acting overlaps learning, so each rollout comes from a policy that is one update old. V-trace corrects
for that. Each rollout is learned from once, in minibatches of whole sequences.
"""

from dataclasses import dataclass
from functools import partial

import jax
from jax import Array

from cleanjax.rl import losses, returns
from cleanjax.training import (
    LEARNERS,
    Actors,
    Agent,
    Argv,
    Arrays,
    CoreFactory,
    EncoderFactory,
    Fraction,
    Learner,
    Policy,
    Result,
    Rollout,
    Settings,
    State,
    by_family,
    global_devices,
    local_devices,
    publish,
    reusing,
    start_run,
)


@dataclass(frozen=True)
class Args(Settings):
    """IMPALA."""

    vtrace_lambda: Fraction = by_family(1.0)
    """V-trace's lambda, which trades variance for bias as GAE's does."""

    @property
    def learns_whole_rollouts(self) -> bool:
        return True


def track_values(args: Args, policy: Policy, rollout: Rollout) -> tuple[Policy, Array]:
    """Shows the value normaliser the targets that the actors' own values give, and returns them too."""
    targets = returns.vtrace(rollout, rollout.value, rollout.log_prob, gamma=args.gamma, trace=args.vtrace_lambda)
    return policy.track_values(targets.value_target, rollout.valid), targets.value_target


def loss(args: Args, agent: Agent, policy: Policy, rollout: Rollout, _: Arrays, coefs: Arrays) -> tuple[Array, Arrays]:
    """The loss and metrics of each step of `[T + 1, B]` sequences. The learner averages the valid ones."""
    out = agent.unroll(policy, rollout)
    log_prob = out.dist.log_prob(rollout.action)
    value_now, log_prob_now = jax.lax.stop_gradient((out.value, log_prob))
    advantage, value_target = returns.vtrace(
        rollout, value_now, log_prob_now, gamma=args.gamma, trace=args.vtrace_lambda
    )

    policy_loss = -log_prob * advantage / policy.value_unit
    value_loss = losses.value_error(out.value, value_target, unit=policy.value_unit)
    exploration_loss = losses.exploration_loss(out.dist, args.exploration)
    total = policy_loss + args.vf_coef * value_loss + coefs["ent_coef"] * exploration_loss

    # The published RMSProp epsilon and gradient clip assume a sum over the minibatch, not a mean.
    return total * coefs["count"], {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": out.dist.entropy(),
        "approx_kl": losses.approximate_kl(log_prob - rollout.log_prob),
    }


def main(argv: Argv = None, encoder: EncoderFactory | None = None, core: CoreFactory | None = None) -> Result:
    with start_run(Args, argv, defaults="impala", script=__file__, encoder=encoder, core=core) as run:
        args = run.args
        actor_devices = local_devices(args.actor_device_ids)
        learner_devices = global_devices(args.learner_device_ids)

        # Every learner device holds the whole policy (axis None) and its own environments' steps (axis 0).
        pmap = partial(reusing(jax.pmap), axis_name=LEARNERS, devices=learner_devices)
        prepare = pmap(partial(track_values, args), in_axes=(None, 0), out_axes=(None, 0))
        learner = Learner(run, pmap, partial(loss, args, run.agent))
        state = learner.initial_state(lambda policy: {"rate_scale": 1.0})

        def update(state: State, rollout: Rollout, coefs: dict[str, float]) -> tuple[State, dict[str, float]]:
            state, rollout = learner.normalise(state, rollout)
            policy, value_target = prepare(state.policy, rollout)
            state, metrics = learner.epoch(state._replace(policy=policy), rollout, {}, coefs)
            metrics["explained_variance"] = learner.explained_variance(rollout.value, value_target, rollout)
            if args.adaptive_lr_kl is None:
                return state, metrics
            kl = learner.kl(learner.replay(policy, rollout), learner.replay(state.policy, rollout), rollout)
            scale = losses.adapt_rate_scale(state.extras["rate_scale"], kl, args.adaptive_lr_kl)
            return state.with_extras(rate_scale=scale), metrics | {"update_kl": kl}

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
