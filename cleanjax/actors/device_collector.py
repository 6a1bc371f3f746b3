"""A pool of environments that are written in JAX. One compiled program collects its whole rollout."""

import time
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cleanjax.actors.choosing import ActorState, Spans, act, blank_state, cut
from cleanjax.actors.collector import Assignment, Collector
from cleanjax.actors.episodes import Ended
from cleanjax.envs.device.stepping import NO_LIMIT, DeviceEnv, Worlds
from cleanjax.envs.infos import numbers_at
from cleanjax.envs.reading import title
from cleanjax.errors import RunError
from cleanjax.networks import frames
from cleanjax.networks.agent import Agent
from cleanjax.rl import seeds
from cleanjax.rl.arrays import fill
from cleanjax.rl.distributions import noise_from_key
from cleanjax.rl.programs import full_precision, reusing
from cleanjax.rl.rollout import Rollout
from cleanjax.rl.spaces import Part
from cleanjax.rl.state import Policy


class Position(NamedTuple):
    """What a rollout starts from. Every array is `[B, ...]`."""

    worlds: Worlds
    keys: Array
    carry: Array | None
    older_frames: frames.OlderFrames | None


class Report(NamedTuple):
    """What the host is told of a rollout."""

    reward: Array
    valid: Array
    game_over: Array
    info: dict[str, Array]
    """These are `[T, B]`."""
    sound_obs: list[Array]
    """`[B]` for each part of the observation: whether it was finite, or if it is discrete, within its space."""


@full_precision
def begin(agent: Agent, env: DeviceEnv, key: Array, indices: Array) -> Position:
    """An environment's keys depend on its global index alone, so every layout gives it the same episodes."""
    now, later = jax.vmap(lambda index: jax.random.split(jax.random.fold_in(key, index)), out_axes=1)(indices)
    worlds = env.reset(now)
    blank = blank_state(agent, 1, 1, agent.settings.frame_stack, worlds.obs)
    return Position(worlds, later, blank.carry, blank.older_frames)


@full_precision
def collect(
    agent: Agent, env: DeviceEnv, sizes: tuple[int, int], spans: Spans, policy: Policy, position: Position, limit: Array
) -> tuple[list[Rollout], Position, Report]:
    """`sizes` are the rollout's steps, and the carries that it stores."""
    steps, stored_carries = sizes
    later, for_noise, for_steps = jax.vmap(partial(jax.random.split, num=3), out_axes=1)(position.keys)
    # Drawn before the loop, in which every small operation costs as much as a large one does here.
    noise = jax.vmap(partial(noise_from_key, spaces=env.spaces, count=steps + 1), out_axes=1)(for_noise)
    keys = jax.vmap(partial(jax.random.split, num=steps), out_axes=1)(for_steps)

    def choose(actor: ActorState, worlds: Worlds) -> tuple[ActorState, list[Array]]:
        return act(agent, policy, actor, noise, worlds.obs, worlds.live, worlds.steps == 0)

    def step(both: tuple[ActorState, Worlds], step_keys: Array) -> tuple[tuple[ActorState, Worlds], Any]:
        actor, actions = choose(*both)
        worlds, answer = env.step(both[1], actions, step_keys, limit)
        return (actor, worlds), (answer, both[1].live)

    actor = blank_state(agent, steps + 1, stored_carries, 1, position.worlds.obs)
    actor = actor._replace(carry=position.carry, older_frames=position.older_frames)
    (actor, worlds), (answer, valid) = jax.lax.scan(step, (actor, position.worlds), keys)
    actor, _ = choose(actor, worlds)

    outcomes = {"reward": answer.reward, "terminated": answer.terminated, "truncated": answer.truncated, "valid": valid}
    sound = list(map(partial(_is_sound, valid), agent.spaces.observation, actor.buffer.obs, strict=True))
    report = Report(answer.reward, valid, answer.terminated | answer.truncated, answer.info, sound)
    return cut(actor.buffer, outcomes, spans), Position(worlds, later, actor.carry, actor.older_frames), report


def _is_sound(valid: Array, part: Part, rows: Array) -> Array:
    if part.kind != "discrete":
        return jnp.isfinite(rows).all((0, *range(2, rows.ndim)))
    low, high = part.bounds
    return (((rows >= low) & (rows <= high)).all(-1)[:-1] | ~valid).all(0)


class DeviceCollector(Collector):
    rounds = 1

    def __init__(self, assignment: Assignment, envs: range, device: object) -> None:
        super().__init__(assignment, envs)
        args, agent, env = assignment.layout.args, assignment.agent, self._env.on_device
        sizes, spans = (args.num_steps, args.stored_carries), tuple(self.spans.values())
        self._collect = reusing(jax.jit)(partial(collect, agent, env, sizes, spans))
        self._limit = jax.device_put(np.int32(self._env.max_episode_steps or NO_LIMIT), device)

        first = reusing(jax.jit)(partial(begin, agent, env))
        origin = (
            seeds.key_data(args.seed, seeds.Stream.ENVIRONMENTS, assignment.first_update),
            np.array(envs, np.uint32),
        )
        if stored := assignment.stored_columns:
            own = {name: rows[envs.start : envs.stop] for name, rows in stored.items()}
            template = {"actors": (first.eval_shape(*origin), self.episodes.totals, self._stagger)}
            position, self.episodes.totals, self._stagger = fill(template, own)["actors"]
            self._position: Position = jax.device_put(position, device)
        else:
            self._position = first(*jax.device_put(origin, device))

    def step(self, policy: Policy, number: int) -> None:
        started = time.perf_counter()
        self._rollouts, self._position, report = self._collect(policy, self._position, self._limit)
        self._report = jax.tree.map(np.asarray, report)
        self.seconds["inference_time"] += time.perf_counter() - started

    def finish(self) -> tuple[list[Rollout], Ended]:
        reward, valid, game_over, info, sound_obs = self._report
        for part, sound in zip(self._env.spaces.observation, sound_obs, strict=True):
            if part.kind == "discrete" and not sound.all():
                raise RunError(
                    f"{self._env.env_id} gave an {title('observation', part)} outside its space, which is from "
                    f"{part.bounds[0].min()} to {part.bounds[1].max()}; widen the space"
                )
            self._check(title("observation", part), sound)
        self._check("reward", np.isfinite(reward.T))
        return self._rollouts, self._count(reward, valid, game_over, lambda *at: numbers_at(info, at))

    def position(self) -> Any:
        return self._position, self.episodes.totals, self._stagger

    def _abandon(self, envs: np.ndarray) -> None:
        self._position = self._position._replace(worlds=self._position.worlds.abandoned(envs))
