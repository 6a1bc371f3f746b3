"""Says in words how an observation or an action was read."""

from collections.abc import Iterable

from cleanjax.rl.spaces import Part

MASK_PLACES = {"observation": "the observation", "info": "info", "method": "action_masks()", "state": "the state"}


def title(role: str, part: Part) -> str:
    """As in `observation` or `observation camera/left`."""
    return role if part.path in ((), (role,)) else f"{role} {part.name.removeprefix(f'{role}/')}"


def observation_line(part: Part, mask_source: str) -> str:
    if part.kind == "mask":
        return f"legal actions: a mask of {part.size} options, from {MASK_PLACES[mask_source]}"
    if part.mission:
        read = f"text, as up to {part.size} words, each one-hot"
    elif part.kind == "discrete":
        read = f"{_counted(part.size, 'value')} out of {_span(part.choices)}, one-hot"
    elif part.kind == "image":
        height, width, channels = part.image_shape
        read = f"an image of {height} x {width} with {_counted(channels, 'channel')}, from shape {part.shape}"
    else:
        read = _counted(part.size, "number") + (f", from shape {part.shape}" if len(part.shape) > 1 else "")
    shifted = f", less {part.offset:g}" if part.offset else ""
    divided = f", divided by {1 / part.scale:g}" if part.scale != 1 else ""
    return f"{title('observation', part)}: {read}{shifted}{divided}"


def action_line(part: Part) -> str:
    if part.kind == "discrete":
        read = f"{_counted(part.size, 'choice')} among {_span(part.choices)} options"
    else:
        low, high = part.bounds
        read = f"{_counted(part.size, 'continuous value')} within [{low.min():g}, {high.max():g}]"
    return f"{title('action', part)}: {read}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _span(counts: Iterable[int]) -> str:
    fewest, *others = sorted(set(counts))
    return f"{fewest} to {others[-1]}" if others else str(fewest)
