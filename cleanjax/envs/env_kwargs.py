"""An environment's own settings: layering them, and showing them."""

from collections.abc import Mapping
from typing import Any


def merge_kwargs(*layers: Mapping[str, Any] | None) -> dict[str, Any]:
    """Later layers win, and nested settings merge. A key such as `config.lanes_count` names a nested one."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for dotted, value in (layer or {}).items():
            for key in reversed(dotted.split(".")):
                value = {key: value}
            merged = _overlay(merged, value)
    return merged


def over_defaults(defaults: Mapping[str, Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """`kwargs`, with each nested setting completed from its default."""
    return {key: _overlay(defaults.get(key), value) for key, value in kwargs.items()}


def _overlay(base: Any, changes: Any) -> Any:
    # Subclasses, such as a Counter, are data and not settings.
    if type(changes) is not dict:
        return changes
    base = base if type(base) is dict else {}
    return base | over_defaults(base, changes)


def protocol_text(settings: Mapping[str, Any], max_episode_steps: int | None) -> str:
    limit = {"max_episode_steps": max_episode_steps} if max_episode_steps else {}
    return " ".join(f"{key}={_brief(value)}" for key, value in {**settings, **limit}.items())


def _brief(value: Any) -> str:
    """A table of data would fill the screen."""
    text = str(value)
    return text if len(text) <= 200 and "\n" not in text else f"<{type(value).__name__}>"
