"""From `suite::name`, or from a user's own object, to the description of an environment that is written in JAX."""

import difflib
import json
from collections.abc import Hashable
from importlib.util import find_spec
from typing import Any

import jax

from cleanjax.envs.batch import EnvSpec
from cleanjax.envs.device.adapter import Adapter
from cleanjax.envs.device.craftax_suite import CraftaxAdapter
from cleanjax.envs.device.gymnasium_suite import GymnasiumAdapter
from cleanjax.envs.device.gymnax_suite import GymnaxAdapter
from cleanjax.envs.device.jumanji_suite import JumanjiAdapter
from cleanjax.envs.device.navix_suite import NavixAdapter
from cleanjax.envs.device.pgx_suite import PgxAdapter
from cleanjax.envs.device.playground_suite import PlaygroundAdapter
from cleanjax.envs.device.stepping import DeviceEnv
from cleanjax.envs.env_kwargs import protocol_text
from cleanjax.envs.jax_suites import PACKAGES, suite_of
from cleanjax.envs.sources import WRONG_ARGUMENTS
from cleanjax.envs.spaces import read_spaces
from cleanjax.errors import UsageError
from cleanjax.rl.spaces import Spaces

ADAPTERS: dict[str, type[Adapter]] = {
    "gymnax": GymnaxAdapter,
    "pgx": PgxAdapter,
    "craftax": CraftaxAdapter,
    "playground": PlaygroundAdapter,
    "jumanji": JumanjiAdapter,
    "navix": NavixAdapter,
    "gymnasium": GymnasiumAdapter,
}


def describe_named(env_id: str, kwargs: dict[str, Any], limit: int | None, stored: Spaces | None) -> EnvSpec:
    suite, _, name = (word.strip() for word in env_id.partition("::"))
    suite = {package: each for each, package in PACKAGES.items()}.get(suite.lower(), suite.lower())
    if suite not in ADAPTERS:
        raise UsageError(f"--env-id {env_id}: there is no suite {suite!r}; try {', '.join(ADAPTERS)}")
    if find_spec(PACKAGES[suite]) is None:
        # Craftax asks for pygame, which has no build for this Python and serves only its own player.
        packages = "--no-deps craftax imageio" if suite == "craftax" else suite
        raise UsageError(f"--env-id {env_id} needs a package that is not installed: pip install {packages}")
    adapter = ADAPTERS[suite]
    known = {each.lower(): each for each in adapter.names()}
    if name.lower() not in known:
        nearest = difflib.get_close_matches(name.lower(), known, cutoff=0.3) or list(known)[:3]
        raise UsageError(f"--env-id {env_id} is not in {suite}; try {' or '.join(known[each] for each in nearest)}")
    name = known[name.lower()]
    try:
        env, parameters = adapter.make(name, kwargs)
    except TypeError as error:
        if not WRONG_ARGUMENTS.search(str(error)):
            raise
        raise UsageError(f"--env-kwargs: {error}") from None
    try:
        traced: Hashable = suite, name, json.dumps(kwargs), limit
    except TypeError:
        traced = _never_reused()
    return _described(f"{suite}::{name}", adapter(env, parameters, limit), kwargs, limit, stored, traced)


def describe_own(
    env_id: str, env: Any, kwargs: dict[str, Any], parameters: dict[str, Any], limit: int | None, stored: Spaces | None
) -> EnvSpec:
    adapter = ADAPTERS[str(suite_of(env))](env, parameters, limit)
    return _described(env_id, adapter, kwargs, limit, stored, _never_reused())


def _never_reused() -> Hashable:
    """No program that depends on a function from outside the package serves a later run."""
    return lambda: None


def _described(
    env_id: str, adapter: Adapter, kwargs: dict[str, Any], limit: int | None, stored: Spaces | None, traced: Hashable
) -> EnvSpec:
    spaces, mask_source = read_spaces(env_id, adapter.declared, stored)
    try:
        on_device = DeviceEnv(adapter, spaces, (traced, spaces))
    except UsageError as error:
        raise UsageError(f"{env_id}: {error}") from None
    except jax.errors.JAXTypeError as error:
        raise UsageError(
            f"{env_id} cannot be compiled: {str(error).splitlines()[0]} Use jnp.where for a branch, and jnp for NumPy"
        ) from None
    limit = limit or adapter.limit
    return EnvSpec(
        env_id,
        "jax",
        "",
        spaces,
        env_id,
        kwargs,
        protocol=protocol_text(kwargs, limit),
        max_episode_steps=limit,
        mask_source=mask_source,
        on_device=on_device,
    )
