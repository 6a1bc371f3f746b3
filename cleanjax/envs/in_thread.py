"""Gymnasium and PettingZoo environments, stepped one after another in this thread."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from cleanjax.envs import sources
from cleanjax.envs.batch import EnvSpec, TimeStep
from cleanjax.envs.contract import AgentStep, checked_batch
from cleanjax.envs.gymnasium_backend import GymnasiumStepper
from cleanjax.envs.infos import numbers_in
from cleanjax.envs.pettingzoo_backend import PettingZooStepper
from cleanjax.envs.randomness import NoTurn, OwnGenerators, Turn, seed_the_unseeded
from cleanjax.rl.spaces import nest

Stepper = GymnasiumStepper | PettingZooStepper


def _stepper_of(env: Any, spec: EnvSpec) -> Stepper:
    return PettingZooStepper(env, spec) if spec.backend == "pettingzoo" else GymnasiumStepper(env, spec)


def _time_step(spec: EnvSpec, rows: Sequence[AgentStep]) -> TimeStep:
    obs, rewards, *flags, final_infos = zip(*rows, strict=True)
    terminated, truncated, live = np.array(flags, bool)
    columns = zip(spec.spaces.observation, zip(*obs, strict=True), strict=True)
    arrays = tuple(checked_batch(part, column, live) for part, column in columns)
    reward = np.array(rewards, np.float64)
    info = {row: numbers for row, given in enumerate(final_infos) if given and (numbers := numbers_in(given))}
    return TimeStep(arrays, reward, terminated, truncated, live, reward, terminated | truncated, info=info or None)


def close_env(env: Any) -> None:
    if hasattr(env, "close"):
        env.close()


class InThreadBatch:
    def __init__(self, spec: EnvSpec, seeds: Sequence[int]) -> None:
        self._spec, self._turn = spec, Turn() if spec.draws_globally else NoTurn()
        self._generators = [OwnGenerators(seed) for seed in seeds]
        self._steppers: list[Stepper] = []
        self._rows: list[AgentStep] = []
        with ExitStack() as made, self._turn as turn:
            for own, seed in zip(self._generators, seeds, strict=True):
                env = turn.run(own, sources.make, spec.factory, spec.kwargs)
                made.callback(close_env, env)
                seed_the_unseeded(env, seed)
                self._steppers.append(_stepper_of(env, spec))
                self._rows += turn.run(own, self._steppers[-1].reset, seed)
            self._made = made.pop_all()

    def send(self, actions: Sequence[np.ndarray]) -> None:
        parts, agents = self._spec.spaces.action, self._spec.agents
        typed = [array.astype(part.dtype) for part, array in zip(parts, actions, strict=True)]
        nested = [nest(parts, row) for row in zip(*typed, strict=True)] if parts[0].path else list(typed[0])
        self._rows = []
        with self._turn as turn:
            for i, (own, stepper) in enumerate(zip(self._generators, self._steppers, strict=True)):
                self._rows += turn.run(own, stepper.step, nested[i * agents : (i + 1) * agents])

    def recv(self) -> TimeStep:
        return _time_step(self._spec, self._rows)

    def abandon(self, envs: np.ndarray) -> None:
        for index in np.flatnonzero(envs):
            self._steppers[index].over = True

    def ask[T](self, question: Callable[[Any], T]) -> T:
        """Calls `question` on the first environment."""
        with self._turn as turn:
            return turn.run(self._generators[0], question, self._steppers[0].env)

    def close(self) -> None:
        self._made.close()

    def abort(self) -> None:
        """A thread cannot be ended, but one that hangs need not keep others from the global generators."""
        self._turn.give_up()
