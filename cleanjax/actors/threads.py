"""Actor threads. Each collects one rollout for each policy that it is given, so timing decides nothing."""

import os
import queue
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from cleanjax.actors.collector import Assignment, Collector
from cleanjax.actors.device_collector import DeviceCollector
from cleanjax.actors.env_thread import EnvThread
from cleanjax.actors.episodes import Balance, Ended
from cleanjax.actors.host_collector import HostCollector
from cleanjax.errors import RunError
from cleanjax.hardware import devices
from cleanjax.rl import seeds
from cleanjax.rl.rollout import Rollout
from cleanjax.rl.state import Policy


class Outcome(NamedTuple):
    """What a rollout tells about the run."""

    episodes: Ended
    balance: Balance
    seconds: dict[str, float]
    positions: Sequence[Any] = ()
    """Of each pool after the rollout."""


class Supervisor(Protocol):
    """What the actors need from their run."""

    @property
    def updates_left(self) -> int: ...

    def assignment(self) -> Assignment: ...

    def supervise(self, thread: EnvThread) -> None: ...

    def fail(self, error: BaseException) -> None: ...

    def heartbeat(self, phase: str, advanced: bool = True) -> None: ...

    def rollout_arrived(self, outcome: Outcome) -> None: ...


@jax.jit
def _join(pieces: list[Rollout]) -> Rollout:
    return jax.tree.map(lambda *columns: jnp.concatenate(columns, axis=2), *pieces)


def _on(device: Any, arrays: Any) -> Any:
    """`device_put` is slow even when all is there already."""
    return arrays if all(x.device == device for x in jax.tree.leaves(arrays)) else jax.device_put(arrays, device)


class ActorTeam:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._threads: list[ActorThread] = []
        self._asked: deque[Policy] = deque()
        self._under_way: deque[Policy] = deque()
        self._stored: deque[Policy] | None = None

    @property
    def awaited(self) -> list[Policy]:
        """The policies whose rollouts have not been received, oldest first."""
        return [*self._under_way, *self._asked]

    def collect(self, policy: Policy) -> None:
        """Asks for one more rollout from `policy`, and returns at once."""
        if self._stored is None:
            self._stored = deque(self._supervisor.assignment().stored_policies)
        # A run that never stopped would have asked for its head start with an older policy.
        self._asked.append(jax.device_put(self._stored.popleft()) if self._stored else policy)
        # A rollout beyond the last update waits until somebody wants it.
        while self._asked and len(self._under_way) < self._supervisor.updates_left:
            self._hand_out()

    def receive(self) -> Rollout:
        """Waits for the oldest rollout that was asked for: `[learner devices, T + 1, B, ...]`."""
        if not self._under_way:
            if not self._asked:
                raise RunError("the script calls actors.receive() without an actors.collect(policy) before it")
            self._hand_out()
        started = time.perf_counter()
        deliveries = [self._wait_for(thread) for thread in self._threads]
        self._under_way.popleft()
        by_learner = defaultdict(list)
        for pieces, _ in deliveries:
            for learner, piece in pieces:
                by_learner[learner].append(piece)
        shards = [pieces[0] if len(pieces) == 1 else _join(pieces) for pieces in by_learner.values()]

        def assemble(*arrays: jax.Array) -> jax.Array:
            shape = (len(arrays), *arrays[0].shape[1:])
            return jax.make_array_from_single_device_arrays(shape, self._sharding, list(arrays))

        episodes, balances, times, positions = zip(*(outcome for _, outcome in deliveries), strict=True)
        seconds = {name: sum(each[name] for each in times) / len(times) for name in times[0]}
        seconds["rollout_queue_get_time"] = time.perf_counter() - started
        pools = [position for each in positions for position in each]
        self._supervisor.rollout_arrived(Outcome(Ended.of(episodes), Balance.of(balances), seconds, pools))
        return jax.tree.map(assemble, *shards)

    def _hand_out(self) -> None:
        if not self._threads:
            self._start()
        self._under_way.append(self._asked.popleft())
        policy = jax.tree.map(lambda x: x.addressable_data(0), self._under_way[-1])
        copies = {device: _on(device, policy) for device in {thread.device for thread in self._threads}}
        for thread in self._threads:
            thread.policies.put(copies[thread.device])

    def _start(self) -> None:
        assignment = self._supervisor.assignment()
        self._sharding = devices.learner_sharding(assignment.learner_devices, replicated=False)
        for index, pools in enumerate(assignment.layout.pools()):
            self._threads.append(thread := ActorThread(assignment, index, pools, self._supervisor.fail))
            self._supervisor.supervise(thread)

    def _wait_for(self, thread: ActorThread) -> tuple[list[tuple[int, Rollout]], Outcome]:
        while True:
            self._supervisor.heartbeat("waiting for the actors", advanced=False)
            try:
                return thread.deliveries.get(timeout=0.1)
            except queue.Empty:
                continue


class ActorThread(EnvThread):
    def __init__(
        self, assignment: Assignment, index: int, pools: list[range], on_error: Callable[[BaseException], None]
    ) -> None:
        super().__init__(f"actor {index} (environments {pools[0][0]} to {pools[-1][-1]})", on_error)
        args = assignment.layout.args
        self.device = assignment.actor_devices[index // args.num_actor_threads]
        self.policies: queue.SimpleQueue[Policy | None] = queue.SimpleQueue()
        self.deliveries: queue.SimpleQueue[tuple[list[tuple[int, Rollout]], Outcome]] = queue.SimpleQueue()
        """A rollout's pieces, each with the number of the local learner device that it is on."""
        self._assignment, self._pools = assignment, pools
        # One pool with one worker takes strict turns with this thread. On one core they wake each other faster.
        takes_turns = assignment.env.backend == "envpool" and args.env_workers == 1 and len(pools) == 1
        self._core = devices.spare_core(index) if takes_turns else None

    def cancel(self) -> None:
        super().cancel()
        self.policies.put(None)

    def work(self) -> None:
        if self._core is not None:
            # For this thread alone, and for the worker that it starts.
            os.sched_setaffinity(0, {self._core})
        collectors = [self._collector(envs) for envs in self._pools]
        idle = time.perf_counter()
        while (policy := self.policies.get()) is not None:
            started = time.perf_counter()
            for number in range(collectors[0].rounds):
                # One pool is inferred while the others step.
                for collector in collectors:
                    collector.step(policy, number)
            pieces, outcome = self._pack(collectors)
            outcome.seconds.update(params_queue_get_time=started - idle, rollout_time=time.perf_counter() - started)
            self.deliveries.put((pieces, outcome))
            idle = time.perf_counter()

    def _collector(self, envs: range) -> Collector:
        assignment, args = self._assignment, self._assignment.layout.args
        if assignment.env.on_device:
            return DeviceCollector(assignment, envs, self.device)
        env_seeds = seeds.training_seeds(args.seed, envs, assignment.first_update)
        batch = self.open(assignment.env, env_seeds, args.env_workers, newest_frame=True)
        return HostCollector(assignment, envs, self.device, batch)

    def _pack(self, collectors: list[Collector]) -> tuple[list[tuple[int, Rollout]], Outcome]:
        """Sends each learner device the columns that are its own."""
        pieces, episodes, targets = [], [], self._assignment.learner_devices
        seconds: dict[str, float] = defaultdict(float)
        for collector in collectors:
            rollouts, ended = collector.finish()
            for learner, piece in zip(collector.spans, rollouts, strict=True):
                pieces.append((learner, _on(targets[learner], piece)))
            episodes.append(ended)
            for name in list(collector.seconds):
                seconds[name] += collector.seconds.pop(name)
        balance = Balance.of(each.episodes.balance() for each in collectors)
        return pieces, Outcome(Ended.of(episodes), balance, seconds, [each.position() for each in collectors])
