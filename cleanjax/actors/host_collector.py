"""A pool of environments on the host. Its rollout is written on the actor's device as it is collected."""

import time
from functools import partial

import jax
import numpy as np

from cleanjax.actors.choosing import ActorState, act, blank_state, cut
from cleanjax.actors.collector import Assignment, Collector
from cleanjax.actors.episodes import Ended
from cleanjax.envs.batch import EnvBatch, TimeStep
from cleanjax.envs.reading import title
from cleanjax.rl import seeds
from cleanjax.rl.distributions import sampling_noise
from cleanjax.rl.programs import reusing
from cleanjax.rl.rollout import Rollout
from cleanjax.rl.state import Policy


class HostCollector(Collector):
    def __init__(self, assignment: Assignment, envs: range, device: object, batch: EnvBatch) -> None:
        super().__init__(assignment, envs)
        args, agent, first_update = assignment.layout.args, assignment.agent, assignment.first_update
        self.rounds, self._batch, self._device = args.num_steps + 1, batch, device
        # An Atari game sends its newest frame alone, and says itself when its stack starts anew.
        self._frames = max(self._env.own_frames, args.frame_stack)
        self._generators = [seeds.generator(args.seed, seeds.Stream.ACTIONS, first_update, i) for i in self.columns]
        self._act = reusing(jax.jit)(partial(act, agent), donate_argnums=1)
        self._blank_state = partial(blank_state, agent, self.rounds, args.stored_carries, self._frames)
        self._steps: list[TimeStep] = []
        self._state: ActorState
        self._newest: TimeStep

    def step(self, policy: Policy, number: int) -> None:
        """Takes the environments' answer, and starts their next step unless this row is the last."""
        started = time.perf_counter()
        if number > 0 or not self._steps:
            self._receive()
        if number == 0:
            self._steps.clear()
            self._noise = jax.device_put(self._draw_noise(), self._device)
        step = self._newest
        self._steps.append(TimeStep((), *step[1:]))

        received = time.perf_counter()
        live = None if self._state.carry is None else step.live
        self._state, actions = self._act(policy, self._state, self._noise, step.obs, live, step.restarted)
        actions = [np.asarray(action) for action in actions]
        inferred = time.perf_counter()
        if number + 1 < self.rounds:
            self._batch.send(actions)
        self.seconds["inference_time"] += inferred - received
        self.seconds["env_time"] += received - started + time.perf_counter() - inferred

    def finish(self) -> tuple[list[Rollout], Ended]:
        answers = self._steps[1:]
        reward, terminated, truncated, score, game_over = (
            np.array([getattr(step, name) for step in answers])
            for name in ("reward", "terminated", "truncated", "score", "game_over")
        )
        valid = np.array([step.live for step in self._steps[:-1]])
        with np.errstate(over="ignore"):
            reward = np.where(valid, reward, 0).astype(np.float32)
        self._check("reward", np.isfinite(reward.T))
        outcomes = {"reward": reward, "terminated": terminated, "truncated": truncated, "valid": valid}
        ended = self._count(score, valid, game_over, lambda row, column: answers[row].info_of(column))
        return cut(self._state.buffer, outcomes, tuple(self.spans.values())), ended

    def _abandon(self, envs: np.ndarray) -> None:
        self._batch.abandon(envs)
        self._newest = self._newest._replace(live=self._newest.live & ~envs.repeat(self._env.agents))

    def _receive(self) -> None:
        step = self._batch.recv()
        for part, array in zip(self._env.spaces.observation, step.obs, strict=True):
            if part.dtype == "float32":
                self._check(title("observation", part), np.isfinite(array))
        if not self._steps:
            blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(self._blank_state, step.obs))
            self._state = jax.device_put(blank, self._device, may_alias=False)
        if self._frames > 1 and step.restarted is None:
            step = step._replace(restarted=~self._newest.live if self._steps else np.ones_like(step.live))
        self._newest = step

    def _draw_noise(self) -> np.ndarray:
        return np.stack([sampling_noise(rng, self._env.spaces, self.rounds) for rng in self._generators], axis=1)
