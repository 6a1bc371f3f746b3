"""One pool of environments and its rollout, which is written on the actor's device as it is collected."""

import time
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cleanjax.actors.episodes import Episode, EpisodeCounter
from cleanjax.envs.batch import EnvBatch, EnvSpec, TimeStep
from cleanjax.errors import RunError
from cleanjax.hardware.layout import Layout
from cleanjax.networks import frames
from cleanjax.networks.agent import Agent
from cleanjax.rl import seeds
from cleanjax.rl.distributions import sampling_noise
from cleanjax.rl.programs import reusing
from cleanjax.rl.rollout import Rollout
from cleanjax.rl.state import Policy


class RolloutBuffer(NamedTuple):
    """The fields of a `Rollout` that come from the policy."""

    obs: tuple[Array, ...]
    carry: Array | None
    decision: Array
    """The action, then its log-probability and the value. Each further array would slow every step."""


class ActorState(NamedTuple):
    """What stays on the device between steps."""

    row: Array
    carry: Array | None
    older_frames: frames.OlderFrames | None
    buffer: RolloutBuffer


def act(
    agent: Agent,
    policy: Policy,
    state: ActorState,
    noise: Array,
    obs: tuple[Array, ...],
    live: Array | None,
    restarted: Array | None,
) -> tuple[ActorState, list[Array]]:
    """Writes one row and returns its actions, ready to send. The last row is also the next rollout's first."""
    row, older_frames, buffer = state.row, state.older_frames, state.buffer
    if older_frames is not None:
        obs, older_frames = frames.push(older_frames, obs, restarted)
    obs = agent.observe(obs)
    out = agent.step(policy, obs, state.carry, jnp.ones(len(obs[0]), bool) if live is None else live)
    action = out.dist.sample(noise[row])
    decision = jnp.column_stack([action, out.dist.log_prob(action), out.value])

    write = partial(jax.lax.dynamic_update_index_in_dim, axis=0)
    starts = buffer.carry
    if starts is not None and state.carry is not None:
        start, offset = jnp.divmod(row, agent.settings.bptt_length or len(noise))
        starts = write(starts, jnp.where(offset == 0, state.carry, starts[start]), start)
    obs_rows = tuple(write(rows, x, row) for rows, x in zip(buffer.obs, obs, strict=True))
    buffer = RolloutBuffer(obs_rows, starts, write(buffer.decision, decision, row))

    last = row == len(noise) - 1
    kept = jax.tree.map(partial(jnp.where, last), (state.carry, state.older_frames), (out.carry, older_frames))
    return ActorState(jnp.where(last, 0, row + 1), kept[0], kept[1], buffer), agent.spaces.decode(action)


@partial(jax.jit, static_argnums=2)
def cut(buffer: RolloutBuffer, outcomes: dict[str, Any], spans: tuple[tuple[int, int], ...]) -> list[Rollout]:
    """Copies spans of columns out of the buffer, each with a leading axis for `pmap`."""
    obs, carry, decision = buffer
    rollout = Rollout(obs, carry, decision[..., :-2], decision[..., -2], decision[..., -1], **outcomes)
    return [jax.tree.map(lambda x, span=span: x[None, :, slice(*span)], rollout) for span in spans]


class Collector:
    def __init__(
        self, batch: EnvBatch, envs: range, env: EnvSpec, agent: Agent, layout: Layout, first_update: int, device: Any
    ) -> None:
        """`batch` holds the environments with the global indices `envs`."""
        args = layout.args
        self.columns = columns = range(envs.start * env.agents, envs.stop * env.agents)
        self.episodes = EpisodeCounter(columns, layout.columns, env.teams)
        self.seconds: dict[str, float] = defaultdict(float)
        self._batch, self._env, self._agent, self._device = batch, env, agent, device
        self._num_steps, self._stored_carries = args.num_steps, args.stored_carries
        # An Atari game sends its newest frame alone, and says itself when its stack starts anew.
        self._frames = max(env.own_frames, args.frame_stack)
        self._generators = [seeds.generator(args.seed, seeds.Stream.ACTIONS, first_update, i) for i in columns]
        self._act = reusing(jax.jit)(partial(act, agent), donate_argnums=1)
        self._steps: list[TimeStep] = []
        self._state: ActorState
        self._newest: TimeStep

    def step(self, policy: Policy, row: int) -> None:
        """Takes the environments' answer, and starts their next step unless `row` is the last."""
        started = time.perf_counter()
        if row > 0 or not self._steps:
            self._receive()
        if row == 0:
            self._steps.clear()
            self._noise = jax.device_put(self._draw_noise(), self._device)
        step = self._newest
        self._steps.append(TimeStep((), *step[1:]))

        received = time.perf_counter()
        live = None if self._state.carry is None else step.live
        self._state, actions = self._act(policy, self._state, self._noise, step.obs, live, step.restarted)
        actions = [np.asarray(action) for action in actions]
        inferred = time.perf_counter()
        if row < self._num_steps:
            self._batch.send(actions)
        self.seconds["inference_time"] += inferred - received
        self.seconds["env_time"] += received - started + time.perf_counter() - inferred

    def finish(self, spans: tuple[tuple[int, int], ...]) -> tuple[list[Rollout], list[Episode]]:
        """The rollout, cut into `spans` of this pool's columns, and the episodes that ended in it."""

        def stacked(name: str) -> np.ndarray:
            return np.array([getattr(step, name) for step in self._steps])

        valid = stacked("live")[:-1]
        reward, terminated, truncated = (stacked(name)[1:] for name in ("reward", "terminated", "truncated"))
        with np.errstate(over="ignore"):
            reward = np.where(valid, reward, 0).astype(np.float32)
        self._check("reward", reward.T)
        outcomes = {"reward": reward, "terminated": terminated, "truncated": truncated, "valid": valid}
        padded = {name: np.concatenate([rows, np.zeros_like(rows[:1])]) for name, rows in outcomes.items()}
        return cut(self._state.buffer, padded, spans), self.episodes.finished(self._steps[1:], valid)

    def _receive(self) -> None:
        step = self._batch.recv()
        for part, array in zip(self._env.spaces.observation, step.obs, strict=True):
            if part.dtype == "float32":
                self._check(f"observation {part.name}" if part.path else "observation", array)
        if not self._steps:
            self._state = jax.device_put(self._blank_state(step.obs), self._device, may_alias=False)
        if self._frames > 1 and step.restarted is None:
            step = step._replace(restarted=~self._newest.live if self._steps else np.ones_like(step.live))
        self._newest = step

    def _draw_noise(self) -> np.ndarray:
        rows = self._num_steps + 1
        return np.stack([sampling_noise(rng, self._env.spaces, rows) for rng in self._generators], axis=1)

    def _check(self, quantity: str, by_column: np.ndarray) -> None:
        if not np.isfinite(by_column).all():
            column = self.columns[np.argwhere(~np.isfinite(by_column))[0, 0]]
            raise RunError(f"environment {column // self._env.agents} gave a NaN or infinite {quantity}")

    def _blank_state(self, first_obs: tuple[np.ndarray, ...]) -> ActorState:
        agent, spaces, batch = self._agent, self._agent.spaces, len(self.columns)
        rows, actions = self._num_steps + 1, len(spaces.choices) + spaces.continuous_size
        obs = jax.eval_shape(agent.observe, [np.empty((batch, *p.shape), p.dtype) for p in spaces.observation])
        carry, starts, older_frames = None, None, None
        if agent.carry_size:
            starts = np.zeros((self._stored_carries, batch, agent.carry_size), np.float32)
            carry = starts[0]
        if self._frames > 1:
            shapes = jax.eval_shape(partial(frames.first_frames, spaces, frames=self._frames), first_obs)
            older_frames = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        obs_rows = tuple(np.zeros((rows, *x.shape), x.dtype) for x in obs)
        buffer: Any = obs_rows, starts, np.zeros((rows, batch, actions + 2), np.float32)
        return ActorState(np.int32(0), carry, older_frames, RolloutBuffer(*buffer))  # type: ignore[arg-type]
