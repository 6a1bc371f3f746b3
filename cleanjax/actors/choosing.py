"""Choosing an action and writing its row of the rollout, for environments on the host and on the device alike."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from cleanjax.networks import frames
from cleanjax.networks.agent import Agent
from cleanjax.rl.rollout import Rollout
from cleanjax.rl.state import Policy

Spans = tuple[tuple[int, int], ...]
"""The start and the stop of each learner device's columns among a pool's."""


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


def blank_state(agent: Agent, rows: int, stored_carries: int, frame_count: int, obs: Sequence[Any]) -> ActorState:
    """For a pool whose environments send observations like `obs`."""
    spaces, batch = agent.spaces, len(obs[0])
    stored = jax.eval_shape(
        agent.observe, [jax.ShapeDtypeStruct((batch, *p.shape), p.dtype) for p in spaces.observation]
    )
    starts = jnp.zeros((stored_carries, batch, agent.carry_size)) if agent.carry_size else None
    decision = jnp.zeros((rows, batch, len(spaces.choices) + spaces.continuous_size + 2))
    return ActorState(
        jnp.int32(0),
        None if starts is None else starts[0],
        frames.first_frames(spaces, obs, frame_count) if frame_count > 1 else None,
        RolloutBuffer(tuple(jnp.zeros((rows, *x.shape), x.dtype) for x in stored), starts, decision),
    )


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
def cut(buffer: RolloutBuffer, outcomes: dict[str, Any], spans: Spans) -> list[Rollout]:
    """Copies spans of columns out of the buffer, each with a leading axis for `pmap`. `outcomes` lack the last row."""
    obs, carry, decision = buffer
    padded = {name: jnp.pad(rows, [(0, 1), (0, 0)]) for name, rows in outcomes.items()}
    rollout = Rollout(obs, carry, decision[..., :-2], decision[..., -2], decision[..., -1], **padded)
    return [jax.tree.map(lambda x, span=span: x[None, :, slice(*span)], rollout) for span in spans]
