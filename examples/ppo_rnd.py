"""PPO with a bonus for novelty: random network distillation (Burda et al. 2018, arXiv 1810.12894).

A second network learns to predict a fixed, random one. It errs on observations that it has seldom seen, and that
error joins the reward. This script takes PPO's targets and loss as they are.

    python examples/ppo_rnd.py --env-id MiniGrid-DoorKey-8x8-v0
"""

import math
from dataclasses import dataclass
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from cleanjax import ppo_impala_atari as ppo
from cleanjax.training import (
    LEARNERS,
    Actors,
    Agent,
    Argv,
    Arrays,
    Learner,
    Moments,
    Policy,
    Positive,
    Result,
    Rollout,
    State,
    Weight,
    average,
    global_devices,
    local_devices,
    publish,
    start_run,
)


@dataclass(frozen=True)
class Args(ppo.Args):
    """PPO with random network distillation."""

    bonus_coef: Weight = 0.005
    """The bonus for an observation whose novelty is one deviation above the rollout's mean."""
    rnd_rate: Positive = 1e-3
    """The predictor's learning rate."""


class Novelty(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        def embed(x: Array) -> Array:
            return nn.Dense(32)(nn.relu(nn.Dense(64)(x)))

        return jnp.mean((embed(x) - jax.lax.stop_gradient(embed(x))) ** 2, -1)


def novelty(agent: Agent, params: Arrays, policy: Policy, rollout: Rollout) -> Array:
    """`[T, B]`, of the observations as the policy's encoder gets them."""
    inputs = [x.reshape(*rollout.valid.shape, -1) for x in agent.inputs(policy, rollout).values()]
    return Novelty().apply(params, jnp.concatenate(inputs, -1))


def prediction_loss(agent: Agent, params: Arrays, policy: Policy, rollout: Rollout, *_: Arrays) -> tuple[Array, Arrays]:
    return novelty(agent, params, policy, rollout), {}


def add_bonus(args: Args, rollout: Rollout, error: Array) -> Rollout:
    """An action earns the novelty of the observation that it leads to.

    The bonus has a mean of zero. One that is always positive would teach the agent never to end an episode.
    """
    error = jnp.roll(error, -1, axis=0)
    bonus = Moments.of(error, rollout.valid).standardise(error)
    return rollout._replace(reward=rollout.reward + args.bonus_coef * bonus)


def main(argv: Argv = None) -> Result:
    with start_run(Args, argv, defaults="ppo", script=__file__) as run:
        args, agent = run.args, run.agent
        pmap = partial(jax.pmap, axis_name=LEARNERS, devices=global_devices(args.learner_device_ids))
        prepare = pmap(partial(ppo.make_targets, args), in_axes=(None, 0, 0), out_axes=(None, 0))
        learner = Learner(run, pmap, partial(ppo.loss, args, agent), "advantage" if args.norm_adv else None)

        width = sum(math.prod(shape) for shape in agent.input_shapes.values())
        rnd = learner.add_network(
            "rnd",
            init=lambda key: Novelty().init(key, jnp.zeros(width)),
            loss=partial(prediction_loss, agent),
            optimizer=optax.adam(args.rnd_rate),
        )
        measure, reward = learner.each_step(partial(novelty, agent)), pmap(partial(add_bonus, args))
        state = learner.initial_state(lambda policy: {})

        def update(state: State, rollout: Rollout, coefs: dict[str, float]) -> tuple[State, dict[str, float]]:
            state, rollout = learner.normalise(state, rollout)
            rollout = reward(rollout, measure(rnd.params(state), state.policy, rollout))
            state, rnd_metrics = rnd.epoch(state, rollout)

            policy, targets = prepare(state.policy, rollout, learner.replay(state.policy, rollout))
            state, epochs = state._replace(policy=policy), []
            for epoch in range(args.update_epochs):
                state, metrics = learner.epoch(state, rollout, targets, coefs, epoch)
                epochs.append(metrics)
            return state, average(epochs) | rnd_metrics

        actors = Actors(run, local_devices(args.actor_device_ids))
        if args.concurrency:
            actors.collect(state.policy)
        for _ in run.updates():
            actors.collect(state.policy)
            coefs = run.coefficients()
            state, metrics = update(state, actors.receive(), coefs)
            run.record(state, coefs, metrics)

    return publish(run)


if __name__ == "__main__":
    main()
