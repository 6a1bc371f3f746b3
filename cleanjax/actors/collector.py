"""One pool of environments and its rollout, which is written on the actor's device as it is collected."""

import time
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cleanjax.actors.episodes import EpisodeCounter
from cleanjax.config.settings import Settings
from cleanjax.envs.batch import EnvSpec, TimeStep
from cleanjax.envs.catalogue import open_envs
from cleanjax.errors import RunError
from cleanjax.networks.agent import Agent
from cleanjax.rl import seeds
from cleanjax.rl.distributions import sampling_noise
from cleanjax.rl.rollout import Rollout
from cleanjax.rl.state import Policy
from cleanjax.run.watchdog import Watch


class Written(NamedTuple):
    """The rollout's fields that come from the policy, `[T + 1, B, ...]`."""

    obs: tuple[Array, ...]
    memory: Array | None
    decision: Array
    """The action, then its log-probability and the value. Each further array would slow every step."""


class Tape(NamedTuple):
    """What stays on the device between steps."""

    row: Array
    memory: Array | None
    older_frames: Array | None
    written: Written


@partial(jax.jit, static_argnums=0, donate_argnums=2)
def act(
    agent: Agent,
    policy: Policy,
    tape: Tape,
    noise: Array,
    obs: tuple[Array, ...],
    live: Array | None,
    restarted: Array | None,
) -> tuple[Tape, list[Array]]:
    """Writes one row and returns its actions, ready to send. The last row is also the next rollout's first."""
    older_frames = tape.older_frames
    if older_frames is not None and restarted is not None:
        (frame,) = obs
        copies = jnp.tile(frame, (1, older_frames.shape[1] // frame.shape[1], 1, 1))
        stack = jnp.concatenate([jnp.where(restarted[:, None, None, None], copies, older_frames), frame], 1)
        obs, older_frames = (stack,), stack[:, frame.shape[1] :]

    obs = agent.observe(obs)
    out = agent.step(policy, obs, tape.memory, jnp.ones(len(obs[0]), bool) if live is None else live)
    action = out.dist.sample(noise[tape.row])
    row = Written(obs, tape.memory, jnp.column_stack([action, out.dist.log_prob(action), out.value]))
    written = jax.tree.map(lambda rows, x: jax.lax.dynamic_update_index_in_dim(rows, x, tape.row, 0), tape.written, row)

    last = tape.row == len(noise) - 1
    carried = jax.tree.map(partial(jnp.where, last), (tape.memory, tape.older_frames), (out.memory, older_frames))
    return Tape(jnp.where(last, 0, tape.row + 1), carried[0], carried[1], written), agent.spaces.decode(action)


@partial(jax.jit, static_argnums=2)
def cut(written: Written, outcomes: dict[str, Any], spans: tuple[tuple[int, int], ...]) -> list[Rollout]:
    """Copies spans of columns off the tape, each with a leading axis for `pmap`."""
    obs, memory, decision = written
    rollout = Rollout(obs, memory, decision[..., :-2], decision[..., -2], decision[..., -1], **outcomes)
    return [jax.tree.map(lambda x, span=span: x[None, :, slice(*span)], rollout) for span in spans]


class Pool:
    def __init__(
        self,
        args: Settings,
        agent: Agent,
        env: EnvSpec,
        envs: range,
        first_update: int,
        device: Any,
        watched: Watch,
    ) -> None:
        """`watched` wraps every wait for the environments."""
        self.columns = columns = range(envs.start * env.agents, envs.stop * env.agents)
        self.seconds: dict[str, float] = defaultdict(float)
        self._args, self._agent, self._env, self._device, self._watched = args, agent, env, device, watched
        self._generators = [seeds.generator(args.seed, seeds.Stream.ACTIONS, first_update, i) for i in columns]
        self._counter = EpisodeCounter(columns)
        self._discounted_return = np.zeros(len(columns))
        self._steps: list[TimeStep] = []
        self._tape = jax.device_put(self._blank_tape(), device, may_alias=False)
        with watched:
            env_seeds = seeds.training_seeds(args.seed, envs, first_update)
            self.envs = open_envs(env, env_seeds, args.env_workers, newest_frame=True)

    def step(self, policy: Policy, row: int) -> None:
        """Takes the environments' answer, and starts their next step unless `row` is the last."""
        started = time.perf_counter()
        if row > 0 or not self._steps:
            with self._watched:
                self._newest = self.envs.recv()
            self._check_observation()
        if row == 0:
            self._steps.clear()
            self._noise = jax.device_put(self._draw_noise(), self._device)
        step = self._newest
        self._steps.append(TimeStep((), *step[1:]))

        received = time.perf_counter()
        live = step.live if self._agent.memory_size else None
        self._tape, actions = act(self._agent, policy, self._tape, self._noise, step.obs, live, step.restarted)
        actions = [np.asarray(action) for action in actions]
        inferred = time.perf_counter()
        if row < self._args.num_steps:
            with self._watched:
                self.envs.send(actions)
        self.seconds["inference_time"] += inferred - received
        self.seconds["env_time"] += received - started + time.perf_counter() - inferred

    def finish(self, spans: tuple[tuple[int, int], ...]) -> tuple[list[Rollout], np.ndarray]:
        """The rollout, cut into `spans` of this pool's columns, and the episodes that ended in it."""
        args = self._args

        def stacked(name: str) -> np.ndarray:
            return np.array([getattr(step, name) for step in self._steps])

        valid = stacked("live")[:-1]
        reward, terminated, truncated = (stacked(name)[1:] for name in ("reward", "terminated", "truncated"))
        reward = np.where(valid, reward, 0)
        self._check("reward", reward.T)
        episodes = self._counter.finished(stacked("score")[1:], valid, stacked("game_over")[1:])

        bound = args.reward_clip or np.inf
        reward = np.clip(reward * args.reward_scale, -bound, bound).astype(np.float32)
        outcomes = {"reward": reward, "terminated": terminated, "truncated": truncated, "valid": valid}
        if args.normalize_reward:
            outcomes["discounted_return"] = self._discount(reward, valid)
        padded = {name: np.concatenate([rows, np.zeros_like(rows[:1])]) for name, rows in outcomes.items()}
        return cut(self._tape.written, padded, spans), episodes

    def _discount(self, reward: np.ndarray, valid: np.ndarray) -> np.ndarray:
        returns = np.empty_like(reward)
        for row in range(len(reward)):
            self._discounted_return = (self._discounted_return * self._args.gamma + reward[row]) * valid[row]
            returns[row] = self._discounted_return
        return returns

    def _draw_noise(self) -> np.ndarray:
        rows = self._args.num_steps + 1
        return np.stack([sampling_noise(rng, self._env.spaces, rows) for rng in self._generators], axis=1)

    def _check_observation(self) -> None:
        for part, array in zip(self._env.spaces.observation, self._newest.obs, strict=True):
            if part.dtype == "float32":
                self._check(f"observation {part.name}" if part.path else "observation", array)

    def _check(self, quantity: str, by_column: np.ndarray) -> None:
        if not np.isfinite(by_column).all():
            column = self.columns[np.argwhere(~np.isfinite(by_column))[0, 0]]
            raise RunError(f"environment {column // self._env.agents} gave a NaN or infinite {quantity}")

    def _blank_tape(self) -> Tape:
        spaces, stack = self._env.spaces, self._env.frame_stack
        rows, batch = self._args.num_steps + 1, len(self.columns)
        obs = jax.eval_shape(self._agent.observe, [np.empty((batch, *p.shape), p.dtype) for p in spaces.observation])
        memory = self._agent.blank_memory(batch)
        row = obs, memory, np.empty((batch, len(spaces.choices) + spaces.continuous_size + 2), np.float32)
        older_frames = None
        if stack > 1:
            channels, *image = spaces.observation[0].shape
            older_frames = np.zeros((batch, channels - channels // stack, *image), np.uint8)
        written = Written(*jax.tree.map(lambda x: np.zeros((rows, *x.shape), x.dtype), row))
        return Tape(np.int32(0), memory, older_frames, written)  # type: ignore[arg-type]
