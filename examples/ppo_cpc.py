"""A copy of `ppo_impala_atari.py` with an auxiliary loss: action-conditional contrastive predictive coding.

From its carry and its next actions, a recurrent policy must tell which of a sequence's observations
lies k steps ahead (Guo et al. 2018, arXiv 1811.06407). Every change is marked "CPC".

    python examples/ppo_cpc.py --env-id MiniGrid-MemoryS7-v0
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import flax.linen as nn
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
    """Asynchronous PPO with a contrastive predictive loss."""

    update_epochs: Count = by_family(4)
    """The passes over each rollout."""
    gae_lambda: Fraction = 0.95
    """The lambda of generalised advantage estimation."""
    norm_adv: bool = by_family(True)
    """Standardise the advantages of each minibatch."""
    clip_coef: Positive = by_family(0.2)
    """How far the probability ratio may move from 1."""
    value_clip: Positive | None = None
    """How far the value may move within an update."""
    target_kl: Positive | None = None
    """Skip the remaining passes once the policy has moved by a KL divergence above this."""

    # CPC
    recurrent: Literal["gru", "lstm"] = "gru"
    """The kind of recurrent core."""
    cpc_coef: Weight = 0.1
    """The weight of the contrastive loss."""
    cpc_horizon: Count = 4
    """How many steps ahead it predicts."""


class Predictor(nn.Module):
    """CPC: each step's InfoNCE loss. The other steps of its own sequence are the negatives."""

    horizon: int

    @nn.compact
    def __call__(self, belief: Array, encoded: Array, action: Array, valid: Array) -> Array:
        """All are `[T, B, ...]`."""
        imagine, predict = nn.GRUCell(belief.shape[-1]), nn.Dense(encoded.shape[-1])
        step = jnp.arange(len(valid))
        total, reachable = jnp.zeros(valid.shape), jnp.ones(valid.shape, bool)
        for ahead in range(1, self.horizon + 1):
            belief, _ = imagine(belief, jnp.roll(action, 1 - ahead, axis=0))
            # No prediction reaches past the end of its episode, or of the sequence.
            reachable &= jnp.roll(valid, 1 - ahead, axis=0) & (step + ahead < len(step))[:, None]
            log_probs = nn.log_softmax(jnp.einsum("tbd,sbd->tbs", predict(belief), encoded) / encoded.shape[-1] ** 0.5)
            total -= reachable * log_probs[step, :, (step + ahead) % len(step)]
        return total / self.horizon


def init_predictor(args: Args, agent: Agent, key: Array) -> Arrays:
    """CPC: these parameters are trained, saved and resumed with the network's."""
    sizes = args.recurrent_size, args.hiddens[-1], sum(agent.spaces.choices) + agent.spaces.continuous_size
    blanks = [jnp.zeros((1, 1, size)) for size in sizes]
    return {"cpc": Predictor(args.cpc_horizon).init(key, *blanks, jnp.ones((1, 1), bool))}


def make_targets(args: Args, policy: Policy, rollout: Rollout, start: Replay) -> tuple[Policy, Arrays]:
    """What stays fixed during an update. All arrays are `[T + 1, B]`."""
    advantage, value_target = returns.gae(rollout, start.value, gamma=args.gamma, gae_lambda=args.gae_lambda)
    policy = policy.track_values(value_target, rollout.valid)
    return policy, {
        "advantage": advantage / policy.value_unit,
        "value_target": value_target,
        "start_value": start.value,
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

    # CPC
    action = agent.encode_action(rollout.action)
    cpc_loss = Predictor(args.cpc_horizon).apply(policy.params["cpc"], out.features, out.encoded, action, rollout.valid)

    total = policy_loss + args.vf_coef * value_loss + coefs["ent_coef"] * exploration_loss
    return total + args.cpc_coef * cpc_loss, {
        "cpc_loss": cpc_loss,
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
        # CPC
        state = learner.initial_state(lambda policy: {"rate_scale": 1.0}, partial(init_predictor, args, run.agent))

        def update(state: State, rollout: Rollout, coefs: dict[str, float]) -> tuple[State, dict[str, float]]:
            state, rollout = learner.normalise(state, rollout)
            follows_kl = args.target_kl is not None or args.adaptive_lr_kl is not None
            # If this very policy acted, the rollout already holds what it thinks.
            replays = args.concurrency or args.normalize_obs or follows_kl
            start = learner.replay(state.policy, rollout) if replays else Replay(rollout.log_prob, rollout.value)
            policy, targets = prepare(state.policy, rollout, start)
            state = state._replace(policy=policy)

            epochs, kl = [], 0.0
            for epoch in range(args.update_epochs):
                state, metrics = learner.epoch(state, rollout, targets, coefs, epoch)
                epochs.append(metrics)
                if args.target_kl is not None or (follows_kl and epoch + 1 == args.update_epochs):
                    kl = learner.kl(start, learner.replay(state.policy, rollout), rollout)
                if args.target_kl is not None and kl > args.target_kl:
                    break

            metrics = average(epochs) | {"stats/epochs": len(epochs)} | ({"update_kl": kl} if follows_kl else {})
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
