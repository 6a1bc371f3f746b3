"""Repeats a script's minibatch step on the learner devices: in one scan, or chunk by chunk from the host."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from cleanjax.hardware import devices
from cleanjax.learner import minibatches
from cleanjax.learner.chunking import plan_chunks
from cleanjax.learner.steps import (
    Arrays,
    Loss,
    MinibatchStep,
    Replay,
    add_up,
    replay_all,
    replay_chunk,
)
from cleanjax.rl import seeds
from cleanjax.rl.optimizers import make_optimizer
from cleanjax.rl.rollout import Rollout
from cleanjax.rl.state import Policy, State

if TYPE_CHECKING:
    from cleanjax.run.run import Run


class Learner:
    def __init__(self, run: "Run", pmap: Callable[..., Any], loss: Loss, standardise: str | None = None) -> None:
        """`pmap` is `jax.pmap` over the learner devices. `standardise` names a target to normalise per minibatch."""
        args = run.args
        self._run = run
        self._chunks = plan_chunks(run.layout, run.agent)
        self._replicated = devices.learner_sharding(args.learner_device_ids, replicated=True)
        self.optimizer = make_optimizer(
            args.optimizer,
            max_grad_norm=args.max_grad_norm,
            betas=args.adam_betas,
            adam_eps=args.adam_eps,
            decay=args.rmsprop_decay,
            rms_eps=args.rmsprop_eps,
        )
        step = MinibatchStep(loss, self.optimizer, standardise)
        self._epoch = pmap(step.epoch, in_axes=(None, None, 0, 0, None), out_axes=None)
        self._statistics = pmap(step.statistics)
        self._share = pmap(step.share, in_axes=(None, 0, None, 0, 0))
        self._add = pmap(lambda total, other: add_up([total, other]), donate_argnums=0)
        self._threads = ThreadPoolExecutor(self._chunks.lanes, thread_name_prefix="learner")
        run.on_exit(self._threads.shutdown)
        self._apply = pmap(step.apply, in_axes=(None, None, 0, None), out_axes=None)
        self._normalise = pmap(run.agent.normalise, in_axes=(None, 0), out_axes=(None, 0))
        self._replay = pmap(partial(replay_all, run.agent), in_axes=(None, 0, 0))
        self._replay_chunk = pmap(partial(replay_chunk, run.agent), in_axes=(None, 0, 0))

    def initial_state(
        self,
        extras: Callable[[Policy], dict[str, Any]],
        extra_params: Callable[[Array], dict[str, Any]] | None = None,
    ) -> State:
        """A new state, or the one to resume, on the learner devices.

        `extras` gives what the algorithm keeps beside the optimiser's state. `extra_params` makes, from a
        key, parameters that are trained with the network's, such as those of an auxiliary loss.
        """

        @jax.jit
        def initialise(seed: Array) -> State:
            network_key, extra_key = jax.random.split(jax.random.key(seed))
            policy = self._run.agent.init(network_key)
            policy = policy._replace(params=policy.params | (extra_params(extra_key) if extra_params else {}))
            return State(policy, {"optimizer": self.optimizer.init(policy.params)})

        seed = seeds.generator(self._run.args.seed, seeds.Stream.PARAMETERS).integers(2**31, dtype=np.int32)
        state = self._run.restore(initialise(seed), extras)
        return jax.tree.map(lambda x: x if np.isscalar(x) else jax.device_put(x, self._replicated), state)

    def normalise(self, state: State, rollout: Rollout) -> tuple[State, Rollout]:
        """Lets the observation and reward normalisers see the rollout, and scales its rewards."""
        if not state.policy.obs_moments and state.policy.return_moments is None:
            return state, rollout
        moments, reward = self._normalise(state.policy._replace(params={}), rollout)
        return state._replace(policy=moments._replace(params=state.policy.params)), rollout._replace(reward=reward)

    def replay(self, policy: Policy, rollout: Rollout) -> Replay:
        local_devices, rows, columns = rollout.valid.shape
        grid = np.arange(rows * columns).reshape(rows if self._run.args.recurrent else 1, -1)
        chunks = minibatches.cut_into_chunks(np.tile(grid, (local_devices, 1, 1)), self._chunks.samples)
        if self._chunks.scanned:
            return self._replay(policy, rollout, chunks)
        return reduce(self._add, self._in_lanes("replaying", chunks, partial(self._replay_chunk, policy, rollout)))

    def epoch(
        self, state: State, rollout: Rollout, targets: Arrays, coefs: dict[str, float], epoch: int = 0
    ) -> tuple[State, dict[str, float]]:
        """One gradient step on each minibatch, at `coefs["learning_rate"]`. Returns the mean metrics too."""
        positions, data = self._positions(epoch), (rollout, targets)
        scalars = {name: np.float32(value) for name, value in coefs.items()}
        policy, moments = state.policy, state.extras["optimizer"]
        self._run.check(f"epoch {epoch + 1}")
        if self._chunks.scanned:
            policy, moments, metrics = self._epoch(policy, moments, data, positions, scalars)
            means = {name: float(value) for name, value in metrics.items()}
        else:
            steps = []
            for number, chunks in enumerate(positions.swapaxes(0, 1), 1):
                share = partial(self._share, policy, data, scalars, self._statistics(data, chunks))
                phase = f"epoch {epoch + 1}, minibatch {number}/{positions.shape[1]}"
                totals = self._in_lanes(phase, chunks, share)
                policy, moments, metrics = self._apply(policy, moments, totals, scalars)
                steps.append(metrics)
            means = average(steps)
        return State(policy, state.extras | {"optimizer": moments}), means

    def _in_lanes(self, phase: str, chunks: np.ndarray, function: Callable[[np.ndarray], Any]) -> list[Any]:
        """Deals `[local devices, chunks, ...]` out to the lanes in a fixed order, and returns each one's sum."""
        count = chunks.shape[1]
        lanes = min(count, self._chunks.lanes)

        def lane(first: int) -> Any:
            total = None
            for index in range(first, count, lanes):
                self._run.check(f"{phase}, chunk {index + 1}/{count}")
                part = function(chunks[:, index])
                total = part if total is None else self._add(total, part)
                # Waiting lets an actor on the same device get a word in.
                jax.tree.leaves(total)[0].block_until_ready()
            return total

        others = [self._threads.submit(lane, first) for first in range(1, lanes)]
        return [lane(0), *(other.result() for other in others)]

    def _positions(self, epoch: int) -> np.ndarray:
        """`[local devices, minibatches, chunks, length, columns]`."""
        args, layout = self._run.args, self._run.layout
        rng = seeds.generator(args.seed, seeds.Stream.MINIBATCHES, self._run.progress.update, epoch)
        sizes = {"envs": layout.columns, "devices": layout.learners, "count": args.num_minibatches}
        if args.learns_sequences:
            steps = args.num_steps + args.learns_whole_rollouts
            length = steps if args.learns_whole_rollouts else args.bptt_length or steps
            positions = minibatches.shuffled_sequences(rng, steps=steps, length=length, **sizes)
        else:
            positions = minibatches.shuffled_steps(rng, steps=args.num_steps, **sizes)
        own = np.split(positions, layout.processes)[layout.process]
        return minibatches.cut_into_chunks(own, self._chunks.samples, args.gradient_accumulation_steps)


def average(metrics: list[dict[str, Any]]) -> dict[str, float]:
    return {name: sum(float(each[name]) for each in metrics) / len(metrics) for name in metrics[0]}
