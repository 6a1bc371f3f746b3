"""Optimisers at a rate of 1. The learner applies the rate, so no stored state holds a setting."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import optax

# The parts of a network that may have a learning rate of their own, and that rate's name.
OWN_RATES = {
    "critic_torso": "critic_learning_rate",
    "value_head": "critic_learning_rate",
    "log_std": "std_learning_rate",
}
# A step of Adam moves a unit in proportion to its inputs, so a part's own rate is lowered for layers with more.
USUAL_INPUTS = 64


def make_optimizer(
    name: str,
    *,
    max_grad_norm: float,
    betas: tuple[float, float],
    adam_eps: float,
    decay: float,
    rms_eps: float,
) -> optax.GradientTransformation:
    adam = optax.adam(1.0, *betas, eps=adam_eps)
    if name == "adam":
        direction = adam
    elif name == "rmsprop":
        # IMPALA's published epsilon stands outside the root.
        direction = optax.rmsprop(1.0, decay, rms_eps, eps_in_sqrt=False)
    else:
        direction = optax.contrib.muon(
            1.0,
            beta=betas[0],
            nesterov=False,
            consistent_rms=0.2,
            eps=adam_eps,
            adam_b1=betas[0],
            adam_b2=betas[1],
            muon_weight_dimension_numbers=_hidden_matrices,
        )
    return optax.chain(optax.clip_by_global_norm(max_grad_norm) if max_grad_norm else optax.identity(), direction)


def take_step(params: Any, direction: Any, coefs: Mapping[str, jax.Array]) -> Any:
    """Moves each part of a network at its own rate if `coefs` has one, and otherwise at "learning_rate"."""

    def moved(path: jax.tree_util.KeyPath, leaf: jax.Array, change: jax.Array) -> jax.Array:
        name = OWN_RATES.get(jax.tree_util.keystr(path[:1], simple=True), "")
        if name not in coefs:
            return leaf + (coefs["learning_rate"] * change).astype(leaf.dtype)
        slowing = USUAL_INPUTS / max(USUAL_INPUTS, math.prod(leaf.shape[:-1]))
        return leaf + (coefs[name] * slowing * change).astype(leaf.dtype)

    return jax.tree.map_with_path(moved, params, direction)


def _hidden_matrices(params: Any) -> Any:
    """Muon takes the kernels of the torsos, each as one matrix. Adam takes the heads and biases."""

    def axes(path: jax.tree_util.KeyPath, leaf: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
        if leaf.ndim < 2 or "torso" not in jax.tree_util.keystr(path):
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(leaf.ndim - 1)), leaf.ndim - 1)

    return jax.tree.map_with_path(axes, params)
