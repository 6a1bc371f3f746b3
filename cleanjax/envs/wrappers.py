"""Looks behind the wrappers of a Gymnasium or PettingZoo environment."""

from typing import Any


def layers(env: Any) -> list[Any]:
    """The wrappers from the outermost on, and then the environment itself."""
    found = [env]
    while True:
        own = getattr(found[-1], "__dict__", {})
        inner = own.get("env", own.get("aec_env"))
        # An environment may also keep a simulator under that name, and is then its own `unwrapped`.
        if inner is None or getattr(found[-1], "unwrapped", found[-1]) is found[-1]:
            return found
        found.append(inner)


def mask_owner(env: Any) -> Any:
    """The outermost layer that has `action_masks`, as sb3-contrib names it, or None."""
    return next((layer for layer in layers(env) if hasattr(layer, "action_masks")), None)


def masks_of(owner: Any) -> Any:
    masks = owner.action_masks
    return masks() if callable(masks) else masks
