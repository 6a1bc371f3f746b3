"""Recognises an environment that is written in JAX, without importing JAX or any suite."""

import inspect
from typing import Any

from cleanjax.errors import UsageError

PACKAGES = {
    "gymnax": "gymnax",
    "pgx": "pgx",
    "craftax": "craftax",
    "playground": "mujoco_playground",
    "jumanji": "jumanji",
    "navix": "navix",
    "gymnasium": "gymnasium",
}
"""Each suite, as `suite::name` calls it, and the package that holds it."""
BASE_CLASSES = {"Environment", "EnvironmentAutoReset", "EnvironmentNoAutoReset", "Env", "MjxEnv"}


def suite_of(value: Any) -> str | None:
    """Of an environment, of its class, or of the pair of environment and parameters that `gymnax.make` returns."""
    if isinstance(value, tuple) and len(value) == 2:
        value = value[0]
    for base in (value if inspect.isclass(value) else type(value)).__mro__:
        package = base.__module__.partition(".")[0]
        if (package, base.__name__) == ("gymnax", "GymnaxWrapper"):
            raise UsageError(
                "a gymnax wrapper changes only `step`, which hides the final observation; give the environment "
                "itself, since cleanjax flattens, normalises and logs, or subclass it and change `step_env`"
            )
        if base.__name__ in ({"FuncEnv"} if package == "gymnasium" else BASE_CLASSES):
            for suite, own in PACKAGES.items():
                if own == package:
                    return suite
    return None


def split_settings(env_class: Any, kwargs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that the constructor names, and the others, which change the environment's parameters."""
    if not (inspect.isclass(env_class) and suite_of(env_class) in ("gymnax", "craftax", "gymnasium")):
        return kwargs, {}
    parameters = inspect.signature(env_class).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return kwargs, {}
    own = {name: value for name, value in kwargs.items() if name in parameters}
    return own, {name: value for name, value in kwargs.items() if name not in own}
