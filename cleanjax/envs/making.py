"""Makes and describes one Gymnasium or PettingZoo environment."""

import difflib
import importlib
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np

from cleanjax.envs.batch import EnvSpec
from cleanjax.envs.spaces import MASK_KEY, convert
from cleanjax.errors import UsageError
from cleanjax.provenance import PACKAGE

VIZDOOM_MODULE = "vizdoom.gymnasium_wrapper"
DISTRIBUTIONS = {"ale_py": "ale-py", "Box2D": '"gymnasium[box2d]"', "cv2": "opencv-python-headless"}


def family_of(task: str) -> str:
    name = task.rpartition(":")[2]
    return "vizdoom" if name.startswith("Vizdoom") else "minigrid" if re.match("MiniGrid-|BabyAI-", name) else ""


def import_users_module(name: str) -> ModuleType:
    """Imports `name` as if the command ran from the working directory, and not from inside this package."""
    here = str(Path.cwd())
    sys.path[:] = [
        here,
        *(entry for entry in sys.path if entry != here and Path(entry).resolve() != PACKAGE.resolve()),
    ]
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        missing = str(error.name)
        package = missing.partition(".")[0]
        if package in sys.modules:
            raise UsageError(f"{package} has no module {missing}") from None
        raise UsageError(
            f"no module {missing!r} is installed or in {here}; "
            f"if it is a package, install it with: pip install {DISTRIBUTIONS.get(package, package)}"
        ) from None


def make(task: str, kwargs: dict[str, Any]) -> Any:
    """`task` is a Gymnasium id or `module:name`, where the name is an id, an environment class or `parallel_env`."""
    module_name, _, name = task.rpartition(":")
    module = import_users_module(module_name) if module_name else None
    # Never any function at all: the name and its arguments may come from a downloaded config.json.
    factory = getattr(module, name, None)
    bases = {base.__name__ for base in getattr(factory, "__mro__", ())}
    if factory is not None and (name == "parallel_env" or bases & {"Env", "ParallelEnv"}):
        return factory(**kwargs)
    if name not in gymnasium.registry:
        nearest = difflib.get_close_matches(name, gymnasium.registry)
        hint = " or ".join(nearest) or "a Gymnasium id that it registers, an environment class, or parallel_env"
        raise UsageError(f"{module_name} has no environment {name!r}; try {hint}")
    if family_of(task) == "vizdoom":
        return _make_vizdoom(name, kwargs)
    try:
        return gymnasium.make(name, disable_env_checker=True, **kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        raise UsageError(str(error)) from None


def _make_vizdoom(name: str, kwargs: dict[str, Any]) -> gymnasium.Env:
    """Shows the policy every second pixel of the engine's smallest screen: 80 x 60."""
    from vizdoom import ScreenResolution

    kwargs = {"frame_skip": 4, "screen_resolution": ScreenResolution.RES_160X120} | kwargs
    env = gymnasium.make(name, disable_env_checker=True, **kwargs)
    space: Any = env.observation_space
    screen = gymnasium.spaces.Box(0, 255, space["screen"].low[::2, ::2].shape, np.uint8)
    return gymnasium.wrappers.TransformObservation(
        env,
        lambda obs: obs | {"screen": obs["screen"][::2, ::2]},
        gymnasium.spaces.Dict({**space, "screen": screen}),
    )


def describe(env_id: str, task: str, kwargs: dict[str, Any]) -> EnvSpec:
    try:
        env = make(task, kwargs)
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        raise UsageError(f"--env-kwargs: {error}") from None
    try:
        family, multi_agent = family_of(task), hasattr(env, "possible_agents")
        if multi_agent:
            observation, action = _shared_spaces(env_id, env)
        else:
            observation, action = env.observation_space, env.action_space
        spaces = convert(observation, action, family)
        # ViZDoom has no masks, and a reset would start its engine in the working directory.
        if family != "vizdoom" and all(part.kind != "mask" for part in spaces.observation):
            info = env.reset(seed=0)[1]
            mask = (info.get(env.agents[0], {}) if multi_agent else info).get(MASK_KEY)
            if mask is not None:
                parts = [
                    ("observation", observation),
                    (MASK_KEY, gymnasium.spaces.MultiBinary(np.size(mask))),
                ]
                spaces = convert(gymnasium.spaces.Dict(parts), action)
    finally:
        env.close()
    shown = {"frame_skip": 4} | kwargs if family == "vizdoom" else kwargs
    return EnvSpec(
        env_id,
        "pettingzoo" if multi_agent else "gymnasium",
        family,
        spaces,
        task,
        kwargs,
        protocol=" ".join(f"{key}={value}" for key, value in shown.items()),
        agents=len(env.possible_agents) if multi_agent else 1,
        source_file=getattr(sys.modules.get(task.rpartition(":")[0]), "__file__", None),
    )


def _shared_spaces(env_id: str, env: Any) -> tuple[gymnasium.Space, gymnasium.Space]:
    if hasattr(env, "agent_iter"):
        raise UsageError(f"{env_id} takes turns; name the module's parallel_env instead")
    first, *others = env.possible_agents
    shared = env.observation_space(first), env.action_space(first)
    for agent in others:
        if (env.observation_space(agent), env.action_space(agent)) != shared:
            raise UsageError(f"{env_id}: agents {first} and {agent} have different spaces, but share one policy")
    return shared
