"""Describes an environment that Python makes, by making one and resetting it."""

import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from cleanjax import provenance
from cleanjax.envs import gymnasium_backend, jax_suites, pettingzoo_backend, sources, vizdoom_backend
from cleanjax.envs.batch import EnvSpec
from cleanjax.envs.contract import ContractError, checked_reset
from cleanjax.envs.env_kwargs import protocol_text
from cleanjax.envs.in_thread import close_env
from cleanjax.envs.randomness import OwnGenerators, Turn, mentions_globals
from cleanjax.envs.spaces import read_spaces
from cleanjax.envs.wrappers import layers
from cleanjax.errors import UsageError
from cleanjax.rl.spaces import Spaces

# These draw from their environments' own generators only, whatever their comments mention.
TIDY_PACKAGES = {"gymnasium", "pettingzoo", "minigrid", "numpy"}


def describe(
    source: Any, kwargs: dict[str, Any], max_episode_steps: int | None, stored: Spaces | None, named: bool
) -> EnvSpec:
    task = source if isinstance(source, str) else ""
    doom = vizdoom_backend.is_vizdoom(task)
    if doom and ":" not in task:
        task = f"{vizdoom_backend.MODULE}:{task}"
    factory, origin = sources.find(task, named) if task else (sources.factory_of(source), source)
    if max_episode_steps and sources.is_registration(origin):
        # Gymnasium then replaces the id's own limit, which may be the shorter one.
        kwargs = kwargs | {"max_episode_steps": max_episode_steps}

    for_factory, parameters = jax_suites.split_settings(origin, kwargs)
    own = OwnGenerators(0)
    untouched = own.fingerprint()
    with Turn() as turn, ExitStack() as made:
        env = turn.run(own, _make, factory, for_factory, task)
        module = sys.modules.get(task.rpartition(":")[0])
        if jax_suites.suite_of(env):
            from cleanjax.envs.device.description import describe_own

            bare = env[0] if isinstance(env, tuple) else env
            spec = describe_own(task or type(bare).__name__, env, kwargs, parameters, max_episode_steps, stored)
            users_files = tuple(filter(provenance.is_own, _files_of(_code_of(bare, origin, module))))
            return replace(spec, source_files=users_files, from_python=not task)
        made.callback(close_env, env)
        env_id = source if task else _label(env)
        game = pettingzoo_backend.is_game(env)
        if game:
            pettingzoo_backend.check_supported(env, env_id)
        try:
            # ViZDoom has no masks, and a reset would start its engine in the working directory.
            info = {} if doom else turn.run(own, checked_reset, env, 0)[1]
        except ContractError as error:
            raise UsageError(f"{env_id}: {error}") from None
        declared = pettingzoo_backend.declare(env, info) if game else gymnasium_backend.declare(env, env_id, info)
        teams = pettingzoo_backend.teams(env) if game else ()
        code = list(_code_of(env, origin, module))
        made.close()
        if not (inspect.isclass(origin) or sources.is_registration(origin) or sources.is_environment(origin)):
            # A function may hand out one object again and again, which `make` refuses.
            close_env(turn.run(own, sources.make, factory, kwargs))

    spaces, mask_source = read_spaces(env_id, declared, stored)
    files = _files_of(code)
    users_files = tuple(filter(provenance.is_own, files))
    shown = {"frame_skip": vizdoom_backend.FRAME_SKIP} | kwargs if doom else kwargs
    spec = EnvSpec(
        env_id,
        "pettingzoo" if game else "gymnasium",
        "vizdoom" if doom else "minigrid" if declared.minigrid else "",
        spaces,
        task or env_id,
        kwargs,
        protocol=protocol_text(shown, max_episode_steps),
        agents=len(teams) or 1,
        teams=teams,
        max_episode_steps=max_episode_steps,
        mask_source=mask_source,
        source_files=users_files,
        from_python=not task,
        factory=factory,
    )
    unreadable = any(_module_of(piece) == "__main__" and sources.file_of(piece) is None for piece in code)
    draws = unreadable or own.fingerprint() != untouched or mentions_globals(_files_to_read(files, users_files))
    return replace(spec, draws_globally=draws)


def _make(factory: sources.Factory, kwargs: dict[str, Any], task: str) -> Any:
    try:
        return sources.make(factory, kwargs)
    except AssertionError as error:
        # PettingZoo's own refusal to convert a board or card game into a parallel one.
        if "is_parallelizable" not in str(error):
            raise
        raise pettingzoo_backend.takes_turns(task or "the game", has_parallel_form=False) from None


def _label(env: Any) -> str:
    return getattr(getattr(env, "spec", None), "id", None) or type(layers(env)[-1]).__name__


def _code_of(env: Any, origin: Any, module: Any) -> Iterator[Any]:
    """The module, functions and classes that the environment is made of, and the user's objects that it holds."""
    pieces = [module, origin.entry_point if sources.is_registration(origin) else origin]
    for layer in layers(env):
        pieces += type(layer).__mro__
        held = getattr(layer, "__dict__", {}).values()
        pieces += [value for value in held if (path := sources.file_of(value)) is None or provenance.is_own(path)]
    return (piece for piece in pieces if _module_of(piece).partition(".")[0] not in TIDY_PACKAGES)


def _files_of(code: Iterable[Any]) -> list[Path]:
    return sorted({path for path in map(sources.file_of, code) if path})


def _module_of(piece: Any) -> str:
    while isinstance(piece, partial):
        piece = piece.func
    return piece.__name__ if inspect.ismodule(piece) else str(getattr(piece, "__module__", ""))


def _files_to_read(files: list[Path], users_files: tuple[Path, ...]) -> list[Path]:
    imported = filter(provenance.is_own, provenance.source_files(users_files))
    return [*imported, *(path for path in files if not path.is_relative_to(provenance.STANDARD_LIBRARY))]
