"""Actor threads. Each collects one rollout for each policy that it is given, so timing decides nothing."""

import os
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cleanjax.actors.collector import Pool
from cleanjax.hardware import devices
from cleanjax.rl.rollout import Rollout
from cleanjax.rl.state import Policy

if TYPE_CHECKING:
    from cleanjax.run.run import Run


class Delivery(NamedTuple):
    pieces: list[tuple[int, Rollout]]
    """Each with the number of the local learner device that it is on."""
    episodes: list[np.ndarray]
    seconds: dict[str, float]


@jax.jit
def _join(pieces: list[Rollout]) -> Rollout:
    return jax.tree.map(lambda *columns: jnp.concatenate(columns, axis=2), *pieces)


def _on(device: Any, arrays: Any) -> Any:
    """`device_put` is slow even when all is there already."""
    return arrays if all(x.device == device for x in jax.tree.leaves(arrays)) else jax.device_put(arrays, device)


class Actors:
    def __init__(self, run: "Run", actor_devices: Sequence[Any]) -> None:
        self._run = run
        self._requested = run.progress.update
        self._sharding = devices.learner_sharding(run.args.learner_device_ids, replicated=False)
        self._threads = [
            ActorThread(run, index, actor_devices[index // run.args.num_actor_threads], pools)
            for index, pools in enumerate(run.layout.pools())
        ]
        run.on_exit(self.close)

    def collect(self, policy: Policy) -> None:
        """Asks for one more rollout from `policy`, and returns at once."""
        if self._requested >= self._run.last_update:
            return
        self._requested += 1
        policy = jax.tree.map(lambda x: x.addressable_data(0), policy)
        copies = {device: _on(device, policy) for device in {thread.device for thread in self._threads}}
        for thread in self._threads:
            thread.policies.put(copies[thread.device])
            if thread.ident is None:
                thread.start()

    def receive(self) -> Rollout:
        """Waits for the oldest rollout that was asked for: `[learner devices, T + 1, B, ...]`."""
        started = time.perf_counter()
        deliveries = [self._wait_for(thread) for thread in self._threads]
        by_learner = defaultdict(list)
        for delivery in deliveries:
            for learner, piece in delivery.pieces:
                by_learner[learner].append(piece)
        shards = [pieces[0] if len(pieces) == 1 else _join(pieces) for pieces in by_learner.values()]

        def assemble(*arrays: jax.Array) -> jax.Array:
            shape = (len(arrays), *arrays[0].shape[1:])
            return jax.make_array_from_single_device_arrays(shape, self._sharding, list(arrays))

        seconds = {name: sum(d.seconds[name] for d in deliveries) / len(deliveries) for name in deliveries[0].seconds}
        seconds["rollout_queue_get_time"] = time.perf_counter() - started
        self._run.rollout_arrived([episodes for d in deliveries for episodes in d.episodes], seconds)
        return jax.tree.map(assemble, *shards)

    def close(self) -> None:
        started = [thread for thread in self._threads if thread.ident is not None]
        for thread in started:
            thread.stopping = True
            thread.policies.put(None)
        deadline = time.monotonic() + 3
        for thread in started:
            thread.join(max(0, deadline - time.monotonic()))
        for thread in started:
            if thread.is_alive():
                self._run.watchdog.abandon_thread()

    def _wait_for(self, thread: "ActorThread") -> Delivery:
        while True:
            self._run.check("waiting for the actors", advanced=False)
            try:
                return thread.deliveries.get(timeout=0.1)
            except queue.Empty:
                continue


class ActorThread(threading.Thread):
    def __init__(self, run: "Run", index: int, device: Any, pools: list[range]) -> None:
        super().__init__(name=f"actor {index} (environments {pools[0][0]} to {pools[-1][-1]})", daemon=True)
        self.device, self.stopping = device, False
        self.policies: queue.SimpleQueue[Policy | None] = queue.SimpleQueue()
        self.deliveries: queue.SimpleQueue[Delivery] = queue.SimpleQueue()
        self._run, self._envs, self._first_update = run, pools, run.progress.update
        # One pool with one worker takes strict turns with this thread. On one core they wake each other faster.
        takes_turns = run.env.backend == "envpool" and run.args.env_workers == 1 and len(pools) == 1
        self._core = devices.spare_core(index) if takes_turns else None
        learners = devices.local_devices(run.args.learner_device_ids)
        self._learners = list(zip(learners, run.layout.learner_columns(), strict=True))

    def run(self) -> None:
        run, pools = self._run, []
        try:
            if self._core is not None:
                # For this thread alone, and for the worker that it starts.
                os.sched_setaffinity(0, {self._core})
            watch = run.watchdog.watch(self.name)
            for envs in self._envs:
                pools.append(Pool(run.args, run.agent, run.env, envs, self._first_update, self.device, watch))
            self._serve(pools)
        except BaseException as error:
            if not self.stopping:
                run.watchdog.fail(error)
        finally:
            for pool in pools:
                pool.envs.close()

    def _serve(self, pools: list[Pool]) -> None:
        while True:
            idle = time.perf_counter()
            policy = self.policies.get()
            started = time.perf_counter()
            for row in range(self._run.args.num_steps + 1):
                # One pool is inferred while the others step.
                for pool in pools:
                    if policy is None or self.stopping:
                        return
                    pool.step(policy, row)
            delivery = Delivery([], [], defaultdict(float, params_queue_get_time=started - idle))
            for pool in pools:
                self._pack(pool, delivery)
            delivery.seconds["rollout_time"] = time.perf_counter() - started
            self.deliveries.put(delivery)

    def _pack(self, pool: Pool, delivery: Delivery) -> None:
        """Sends each learner device the pool's columns that are its own."""
        first, spans = pool.columns.start, {}
        for learner, (_, columns) in enumerate(self._learners):
            if shared := range(max(first, columns.start), min(pool.columns.stop, columns.stop)):
                spans[learner] = (shared.start - first, shared.stop - first)
        pieces, episodes = pool.finish(tuple(spans.values()))
        for learner, piece in zip(spans, pieces, strict=True):
            delivery.pieces.append((learner, _on(self._learners[learner][0], piece)))
        delivery.episodes.append(episodes)
        for name, seconds in pool.seconds.items():
            delivery.seconds[name] += seconds
        pool.seconds.clear()
