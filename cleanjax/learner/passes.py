"""Passes over a rollout on the learner devices: in one scan, or chunk by chunk from the host."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache, partial, reduce
from typing import Any, Protocol

import jax
import numpy as np

from cleanjax.hardware.chunking import ChunkPlan
from cleanjax.hardware.layout import Layout
from cleanjax.learner import minibatches
from cleanjax.learner.steps import Constants, MinibatchStep, Samples, add_up, map_chunk, map_chunks
from cleanjax.rl import seeds
from cleanjax.rl.state import Policy


class Pace(Protocol):
    """What a pass needs from its run."""

    @property
    def updates_done(self) -> int: ...

    def heartbeat(self, phase: str) -> None: ...

    def shares_devices(self) -> bool:
        """Whether an actor needs a learner device for every step of its environments."""


class Passes:
    def __init__(self, pmap: Callable[..., Any], layout: Layout, plan: Callable[[bool], ChunkPlan], pace: Pace) -> None:
        self._pmap, self._layout, self._make_plan, self._pace = pmap, layout, plan, pace
        self._add = pmap(add_up, donate_argnums=0)
        self._threads = ThreadPoolExecutor(plan(False).threads, thread_name_prefix="learner")
        self._made, self._key = 0, seeds.key_data(layout.args.seed, seeds.Stream.LOSSES)

    @cached_property
    def _plan(self) -> ChunkPlan:
        """Not before the first pass, since a script may place its actors after its learners."""
        return self._make_plan(self._pace.shares_devices())

    def close(self) -> None:
        self._threads.shutdown()

    def mapping(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Applies `function(*shared, rollout)` to a whole rollout, in pieces that fit."""
        number = self._next_number()
        at_once = self._pmap(partial(map_chunks, function), in_axes=(None, None, 0, 0))
        one_chunk = self._pmap(partial(map_chunk, function), in_axes=(None, None, 0, 0))

        def mapped(*arguments: Any) -> Any:
            shared, rollout = arguments[:-1], arguments[-1]
            key_data = self._key_data(number)
            chunks = _all_steps(rollout.valid.shape, bool(self._layout.args.recurrent), self._plan.samples)
            if self._plan.scanned:
                return at_once(shared, key_data, rollout, chunks)
            return reduce(self._add, self._in_threads("replay", chunks, partial(one_chunk, shared, key_data, rollout)))

        return mapped

    def descent(self, step: MinibatchStep) -> Callable[..., tuple[Any, Any, dict[str, float]]]:
        """A function that takes a gradient step on each minibatch of some passes, and returns the mean metrics too."""
        pmap, number = self._pmap, self._next_number()
        at_once = pmap(step.epochs, in_axes=(None, None, None, 0, 0), out_axes=None)
        statistics = pmap(step.statistics)
        chunk_gradient = pmap(step.chunk_gradient, in_axes=(None, None, 0, 0, 0))
        apply = pmap(step.apply, in_axes=(None, None, 0, None), out_axes=None)

        def descend(
            params: Any, optimizer_state: Any, policy: Policy, samples: Samples, coefs: dict[str, float], epochs: range
        ) -> tuple[Any, Any, dict[str, float]]:
            self._pace.heartbeat(f"epoch {epochs[0] + 1}")
            as_data = {name: np.float32(value) for name, value in coefs.items()}
            first = Constants(policy, as_data, self._key_data(number, epochs[0]))
            positions = self._minibatches(epochs)
            if self._plan.scanned:
                params, optimizer_state, metrics = at_once(params, optimizer_state, first, samples, positions)
                return params, optimizer_state, average([metrics])
            steps = []
            for later, minibatch in np.ndindex(positions.shape[1:3]):
                chunks = positions[:, later, minibatch]
                gradient = partial(chunk_gradient, params, first.later(later), samples, statistics(samples, chunks))
                phase = f"epoch {epochs[later] + 1}, minibatch {minibatch + 1}/{positions.shape[2]}"
                means = self._in_threads(phase, chunks, gradient)
                params, optimizer_state, metrics = apply(params, optimizer_state, means, as_data)
                steps.append(metrics)
            return params, optimizer_state, average(steps)

        return descend

    def _next_number(self) -> int:
        """Each kind of pass has random keys of its own."""
        self._made += 1
        return self._made

    def _key_data(self, number: int, epoch: int = 0) -> np.ndarray:
        """The run's key and what to fold into it, which only a loss that draws pays for."""
        return np.array([*self._key, self._pace.updates_done, number, epoch], np.uint32)

    def _in_threads(self, phase: str, chunks: np.ndarray, function: Callable[[np.ndarray], Any]) -> list[Any]:
        """Deals `[local devices, chunks, ...]` out to the threads in a fixed order, and returns each one's sum."""
        count = chunks.shape[1]
        threads = min(count, self._plan.threads)

        def sum_from(first: int) -> Any:
            total = None
            for index in range(first, count, threads):
                self._pace.heartbeat(f"{phase}, chunk {index + 1}/{count}")
                part = function(chunks[:, index])
                total = part if total is None else self._add(total, part)
                # Waiting lets an actor on the same device get a word in.
                jax.tree.leaves(total)[0].block_until_ready()
            return total

        others = [self._threads.submit(sum_from, first) for first in range(1, threads)]
        return [sum_from(0), *(other.result() for other in others)]

    def _minibatches(self, epochs: range) -> np.ndarray:
        """`[local devices, passes, minibatches, chunks, length, columns]`."""
        layout, args = self._layout, self._layout.args
        if args.learns_sequences:
            steps = args.num_steps + args.learns_whole_rollouts
            shuffled = partial(minibatches.shuffled_sequences, steps=steps, length=args.sequence_length)
        else:
            shuffled = partial(minibatches.shuffled_steps, steps=args.num_steps, group=args.shuffled_together)
        sizes = {"envs": layout.columns, "devices": layout.learners, "count": args.num_minibatches}
        generator = partial(seeds.generator, args.seed, seeds.Stream.MINIBATCHES, self._pace.updates_done)
        positions = np.stack([shuffled(generator(epoch), **sizes) for epoch in epochs], 1)
        own = positions[layout.process * layout.learner_devices :][: layout.learner_devices]
        return minibatches.cut_into_chunks(own, self._plan.samples, args.gradient_accumulation_steps)


@lru_cache(maxsize=8)
def _all_steps(shape: tuple[int, int, int], in_sequences: bool, most_samples: int) -> np.ndarray:
    """`[local devices, chunks, length, columns]`."""
    local_devices, rows, columns = shape
    grid = np.arange(rows * columns).reshape(rows if in_sequences else 1, -1)
    return minibatches.cut_into_chunks(np.tile(grid, (local_devices, 1, 1)), most_samples)


def average(metrics: list[dict[str, Any]]) -> dict[str, float]:
    return {name: sum(float(each[name]) for each in metrics) / len(metrics) for name in metrics[0]}
