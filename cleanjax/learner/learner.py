"""What a script does on the learner devices: prepare a rollout, replay it, learn from it, and measure the change."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from cleanjax.hardware import devices
from cleanjax.hardware.chunking import plan_chunks
from cleanjax.hardware.layout import Layout
from cleanjax.learner.passes import Pace, Passes
from cleanjax.learner.steps import Arrays, Loss, MinibatchStep, NetworkLoss, Samples
from cleanjax.networks.agent import Agent
from cleanjax.rl import returns, seeds
from cleanjax.rl.distributions import Distribution
from cleanjax.rl.normalisers import Moments
from cleanjax.rl.optimizers import make_optimizer
from cleanjax.rl.programs import reusing
from cleanjax.rl.rollout import Rollout
from cleanjax.rl.state import Policy, State

Extras = Callable[[Policy], dict[str, Any]]
MakeParams = Callable[[Array], Any]


class Replay(NamedTuple):
    """What some policy makes of every row of a rollout."""

    log_prob: Array
    value: Array
    dist: Distribution | None = None


class SecondNetwork:
    """A network beside the policy, with an optimiser of its own. Both are in `state.extras[name]`."""

    def __init__(self, name: str, descend: Callable[..., tuple[Any, Any, dict[str, float]]]) -> None:
        self._name, self._descend = name, descend

    def params(self, state: State) -> Any:
        return state.extras[self._name]["params"]

    def epoch(
        self, state: State, rollout: Rollout, targets: Arrays | None = None, epoch: int = 0
    ) -> tuple[State, dict[str, float]]:
        """One step of its optimiser on each minibatch. Returns the mean metrics too, named after the network."""
        own, samples = state.extras[self._name], Samples(rollout, targets or {})
        params, optimizer_state, metrics = self._descend(
            own["params"], own["optimizer"], state.policy, samples, {"learning_rate": 1.0}, range(epoch, epoch + 1)
        )
        state = state.with_extras(**{self._name: {"params": params, "optimizer": optimizer_state}})
        return state, {f"{self._name}_{name}": value for name, value in metrics.items()}


class DeviceLearner:
    def __init__(
        self,
        pmap: Callable[..., Any],
        loss: Loss,
        standardise: str | None,
        *,
        agent: Agent,
        layout: Layout,
        local_devices: Sequence[Any],
        pace: Pace,
        restore: Callable[[State, Extras], State],
        discounted_rewards: np.ndarray | None,
    ) -> None:
        """`discounted_rewards` are those of every column, from a bookmark."""
        args = layout.args
        self._agent, self._seed, self._restore = agent, args.seed, restore
        self._replicated = devices.learner_sharding(local_devices, replicated=True)
        self._passes = Passes(pmap, layout, partial(plan_chunks, layout, agent), pace)
        self._optimizer = partial(
            make_optimizer,
            args.optimizer,
            max_grad_norm=args.max_grad_norm,
            betas=args.adam_betas,
            adam_eps=args.adam_eps,
            decay=args.rmsprop_decay,
            rms_eps=args.rmsprop_eps,
        )
        self._descend = self._passes.descent(MinibatchStep(partial(_policy_loss, loss), self._optimizer, standardise))
        self._replay = self._passes.mapping(partial(_replay, agent))
        self._normalise = pmap(partial(_normalise, agent, args.gamma), in_axes=(None, 0, 0), out_axes=(None, 0, 0))
        so_far = np.zeros(layout.columns, np.float32) if discounted_rewards is None else discounted_rewards
        self.discounted_rewards: Any = jax.device_put(
            so_far.reshape(layout.processes, layout.learner_devices, -1)[layout.process],
            devices.learner_sharding(local_devices, replicated=False),
        )
        self._mean_kl = pmap(_mean_kl, out_axes=None)
        self._explained_variance = pmap(returns.explained_variance, out_axes=None)
        self._second_networks: dict[str, tuple[MakeParams, optax.GradientTransformation]] = {}

    def add_network(
        self, name: str, init: MakeParams, loss: NetworkLoss, optimizer: optax.GradientTransformation
    ) -> SecondNetwork:
        """Call it before `initial_state`. `init` makes its parameters from a key."""
        self._second_networks[name] = init, optimizer
        return SecondNetwork(name, self._passes.descent(MinibatchStep(loss, lambda: optimizer, None)))

    def each_step(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Makes `function(*shared, rollout)`, which gives `[T, B, ...]` arrays, run on a whole rollout in chunks."""
        return self._passes.mapping(function)

    def initial_state(self, extras: Extras, extra_params: Callable[[Array], dict[str, Any]] | None = None) -> State:
        """A new state, or the one to resume, on the learner devices.

        `extras` gives what the algorithm keeps beside the optimiser's state. `extra_params` makes, from a
        key, parameters that are trained with the network's, such as those of an auxiliary loss.
        """
        others = tuple(self._second_networks.items())
        initialise = reusing(jax.jit)(partial(_initialise, self._agent, self._optimizer, extra_params, others))
        seed = seeds.generator(self._seed, seeds.Stream.PARAMETERS).integers(2**31, dtype=np.int32)
        # A state whose allocation fails later would count as whole, and reading it may never return.
        state = self._restore(jax.block_until_ready(initialise(seed)), extras)
        return jax.tree.map(lambda x: x if np.isscalar(x) else jax.device_put(x, self._replicated), state)

    def normalise(self, state: State, rollout: Rollout) -> tuple[State, Rollout]:
        """Lets the normalisers see the rollout, and scales, clips and normalises its rewards. Once for each."""
        policy = state.policy
        if not policy.obs_moments and policy.return_moments is None and self._agent.rewards == (1, None):
            return state, rollout
        moments, reward, self.discounted_rewards = self._normalise(
            policy._replace(params={}), rollout, self.discounted_rewards
        )
        return state._replace(policy=moments._replace(params=policy.params)), rollout._replace(reward=reward)

    def replay(self, policy: Policy, rollout: Rollout) -> Replay:
        return self._replay(policy, rollout)

    def epoch(
        self, state: State, rollout: Rollout, targets: Arrays, coefs: dict[str, float], epoch: int = 0, passes: int = 1
    ) -> tuple[State, dict[str, float]]:
        """One gradient step on each minibatch, at `coefs["learning_rate"]`. Returns the mean metrics too.

        Several `passes` give what as many calls would, from this `epoch` on, and are faster for a small network.
        """
        policy, samples, epochs = state.policy, Samples(rollout, targets), range(epoch, epoch + passes)
        params, optimizer_state, metrics = self._descend(
            policy.params, state.extras["optimizer"], policy._replace(params={}), samples, coefs, epochs
        )
        return State(policy._replace(params=params), state.extras | {"optimizer": optimizer_state}), metrics

    def kl(self, before: Replay, after: Replay, rollout: Rollout) -> float:
        """The mean KL divergence between two policies on the rollout's observations."""
        return float(self._mean_kl(before.dist, after.dist, rollout.valid))

    def explained_variance(self, value: Array, value_target: Array, rollout: Rollout) -> float:
        return float(self._explained_variance(value, value_target, rollout.valid))

    def close(self) -> None:
        self._passes.close()


def _initialise(
    agent: Agent, optimizer: Callable[[], Any], extra_params: MakeParams | None, others: tuple, seed: Array
) -> State:
    network_key, extra_key = jax.random.split(jax.random.key(seed))
    policy = agent.init(network_key)
    policy = policy._replace(params=policy.params | (extra_params(extra_key) if extra_params else {}))
    extras = {"optimizer": optimizer().init(policy.params)}
    for number, (name, (init, own_optimizer)) in enumerate(others):
        params = init(jax.random.fold_in(extra_key, number))
        extras[name] = {"params": params, "optimizer": own_optimizer.init(params)}
    return State(policy, extras)


def _policy_loss(loss: Loss, params: Any, policy: Policy, *piece: Any) -> tuple[Array, Arrays]:
    return loss(policy._replace(params=params), *piece)


def _replay(agent: Agent, policy: Policy, rollout: Rollout) -> Replay:
    out = agent.unroll(policy, rollout)
    return Replay(out.dist.log_prob(rollout.action), out.value, out.dist)


def _normalise(
    agent: Agent, gamma: float, policy: Policy, rollout: Rollout, earlier: Array
) -> tuple[Policy, Array, Array]:
    reward, moments, later = agent.rewards.prepare(rollout.reward, rollout.valid, policy.return_moments, earlier, gamma)
    return agent.track_observations(policy, rollout)._replace(return_moments=moments), reward, later


def _mean_kl(before: Distribution, after: Distribution, valid: Array) -> Array:
    return Moments.of(before.kl(after), valid).mean
