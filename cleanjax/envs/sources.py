"""From an id, a `module:name`, a factory or an instance to a function that makes new environments."""

import difflib
import importlib
import importlib.util
import inspect
import re
import sys
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium

from cleanjax.envs import vizdoom_backend
from cleanjax.envs.copying import copy_of
from cleanjax.envs.env_kwargs import merge_kwargs, over_defaults
from cleanjax.envs.jax_suites import suite_of
from cleanjax.envs.wrappers import layers
from cleanjax.errors import UsageError
from cleanjax.provenance import is_own

Factory = Callable[..., Any]

DISTRIBUTIONS = {"ale_py": "ale-py", "Box2D": '"gymnasium[box2d]"', "cv2": "opencv-python-headless"}
WRONG_ARGUMENTS = re.compile(r"unexpected keyword argument|missing \d+ required|takes no arguments")
_made: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def is_environment(value: Any) -> bool:
    return not inspect.isclass(value) and (
        bool(suite_of(value)) or (hasattr(value, "reset") and hasattr(value, "step"))
    )


def factory_of(source: Any) -> Factory:
    if is_environment(source) and suite_of(source):
        return partial(_as_it_is, source)
    if is_environment(source):
        # Copied now, so that the run is of the environment as it was given.
        return partial(copy_of, copy_of(source))
    if not callable(source):
        raise UsageError(
            f"an environment is an id, a function that makes one, or an instance to copy, not {source!r:.60}"
        )
    return source


def _as_it_is(env: Any, /, **kwargs: Any) -> Any:
    """An environment that is written in JAX keeps no state, so it needs no copy."""
    return copy_of(env, **kwargs) if kwargs else env


def find(task: str, named: bool) -> tuple[Factory, Any]:
    """The factory for a Gymnasium id or a `module:name`, and the registration or the object that this names."""
    module_name, _, name = task.rpartition(":")
    module = import_module(module_name) if module_name else None
    found = getattr(module, name, None)
    bases = {base.__name__ for base in getattr(found, "__mro__", ())}
    surely_an_environment = found is not None and (
        name == "parallel_env" or bases & {"Env", "ParallelEnv"} or suite_of(found)
    )
    if name in gymnasium.registry and not surely_an_environment:
        found = gymnasium.registry[name]
    elif not (callable(found) or is_environment(found)):
        functions = [key for key, value in vars(module).items() if callable(value)] if module else []
        nearest = difflib.get_close_matches(name, [*gymnasium.registry, *functions])
        hint = " or ".join(nearest) or "a Gymnasium id that it registers, a class, or a function that makes one"
        raise UsageError(f"{module_name} has no environment {name!r}; try {hint}")
    elif not (named or surely_an_environment or _is_the_users_own(found)):
        raise UsageError(
            f"the run's config.json asks to call {task}, which is neither an environment class nor defined in "
            f"your own files under {Path.cwd()}; if you trust it, confirm it with --env-id {task}"
        )
    # A worker imports the module for itself. What no module provides has to travel there.
    return (_direct_factory(found) if module_name in ("", "__main__") else partial(_make_named, task)), found


def _make_named(task: str, /, **kwargs: Any) -> Any:
    return call(_direct_factory(find(task, named=True)[1]), kwargs)


def _direct_factory(found: Any) -> Factory:
    return partial(_make_registered, found) if is_registration(found) else factory_of(found)


def is_registration(value: Any) -> bool:
    return isinstance(value, gymnasium.envs.registration.EnvSpec)


def _make_registered(registration: Any, /, **kwargs: Any) -> Any:
    make = vizdoom_backend.make if vizdoom_backend.is_vizdoom(registration.id) else gymnasium.make
    return make(registration, disable_env_checker=True, **over_defaults(registration.kwargs, kwargs))


def call(factory: Factory, kwargs: dict[str, Any]) -> Any:
    return factory(**over_defaults(getattr(factory, "keywords", {}), kwargs))


def make(factory: Factory, kwargs: dict[str, Any]) -> Any:
    """One environment that nothing else steps."""
    try:
        env = call(factory, merge_kwargs(kwargs))
    except gymnasium.error.DependencyNotInstalled as error:
        raise UsageError(str(error)) from None
    except TypeError as error:
        if not WRONG_ARGUMENTS.search(str(error)):
            raise
        raise UsageError(f"--env-kwargs: {error}") from None
    if suite_of(env):
        return env
    if not is_environment(env) or hasattr(env, "single_action_space"):
        raise UsageError(
            f"the environment's factory returned a {type(env).__name__}, but must return one Gymnasium environment "
            "or one PettingZoo parallel game; the trainer makes the batch itself"
        )
    innermost = layers(env)[-1]
    if hasattr(innermost, "__weakref__"):
        if id(innermost) in _made:
            raise UsageError(
                f"the environment's factory returned the same {type(innermost).__name__} twice, but a run needs many; "
                "make a new one inside the function, or pass the instance itself to have it copied"
            )
        _made[id(innermost)] = innermost
    return env


def import_module(name: str) -> ModuleType:
    if not all(word.isidentifier() or "-" in word for word in name.split(".")):
        raise UsageError(f"{name!r} is not a module's name; write folder.file:Name, with dots and without .py")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        missing = str(error.name)
        package = missing.partition(".")[0]
        if package in sys.modules:
            raise UsageError(f"{package} has no module {missing}") from None
        raise UsageError(
            f"no module {missing!r} is installed or in {Path.cwd()}; "
            f"if it is a package, install it with: pip install {DISTRIBUTIONS.get(package, package)}"
        ) from None


def file_of(value: Any) -> Path | None:
    """Where a module, a function, a class or an object's class is defined. A notebook's cells have no file."""
    while isinstance(value, partial):
        value = value.func
    is_code = inspect.ismodule(value) or inspect.isroutine(value) or inspect.isclass(value)
    defined: Any = value if is_code else type(value)
    try:
        path = Path(inspect.getfile(inspect.unwrap(defined))).resolve()
    except TypeError, OSError:
        return None
    return path if path.is_file() else None


def is_users_module(name: str) -> bool:
    package = name.partition(".")[0]
    if package == "__main__":
        return True
    found = importlib.util.find_spec(package)
    places = [found.origin] if found and found.origin else getattr(found, "submodule_search_locations", None) or []
    # Gymnasium's own ids are EnvPool's, wherever Gymnasium is installed.
    return package != "gymnasium" and any(is_own(Path(place).resolve()) for place in places)


def _is_the_users_own(value: Any) -> bool:
    path = file_of(value)
    return path is not None and is_own(path) and path.is_relative_to(Path.cwd().resolve())
