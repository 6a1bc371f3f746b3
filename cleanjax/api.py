"""`train` and `evaluate`, for Python callers."""

import inspect
import os
import signal
from collections.abc import Callable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, get_type_hints

from cleanjax import appo_atari, impala_atari, ppo_impala_atari
from cleanjax.config.sentences import sentences
from cleanjax.errors import RunError, UsageError
from cleanjax.evaluation import scoring
from cleanjax.evaluation.loading import load_policy
from cleanjax.evaluation.playing import environment_of
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.evaluation.scoring import Score
from cleanjax.networks.actor_critic import CoreFactory, EncoderFactory
from cleanjax.presets import SCRIPTS
from cleanjax.rl.programs import make_room
from cleanjax.run.request import Request, Result, Update
from cleanjax.run.signals import STOP_SIGNALS, Interrupted, Signals
from cleanjax.storage.folder import read_config

Environment = str | Callable[..., Any] | Any
"""An id, a `module:name`, a function or class that makes one, or an instance to copy."""

ALGORITHMS = {"ppo": ppo_impala_atari, "impala": impala_atari, "appo": appo_atari}


def train(
    env: Environment = None,
    algorithm: str | Callable[..., Any] | None = None,
    *,
    callback: Callable[[Update], bool | None] | None = None,
    eval_env: Environment = None,
    encoder: EncoderFactory | None = None,
    core: CoreFactory | None = None,
    **settings: Any,
) -> Result:
    """Trains a policy, and returns it with how the run ended.

    Bad settings raise `UsageError`, and a failed run `RunError`. An exception from your callback or from an
    environment in this process arrives as itself, and Ctrl-C as `KeyboardInterrupt`, once the run is saved.

    env: An id, a `module:name`, a function or class that makes an environment, or an instance to copy.
    algorithm: "ppo" (the default), "impala", "appo", or the `main` of your own script.
    callback: Is called after each update, with an `Update`. Returning False ends the run, with the status "stopped".
    eval_env: The environment that `eval_every` scores on, if it is not `env`.
    encoder: A Flax module in place of the built-in encoder.
    core: A Flax cell, such as `nn.GRUCell(64)`, in place of the built-in recurrent core.

    The other keywords are the training flags, with underscores. Their defaults depend on the environment.
    """
    if isinstance(env, str):
        env, settings = None, settings | {"env_id": env}
    if env is None and not {"env_id", "resume", "preset"} & settings.keys() and not callable(algorithm):
        raise UsageError('train needs an environment, as in cleanjax.train("CartPole-v1")')
    if settings.get("dry_run"):
        raise UsageError("dry_run is for commands; train checks its settings before it compiles anything")
    # A signal that the caller handles or ignores is theirs. Any other takes its course once the run is saved.
    unclaimed = (signal.SIG_DFL, signal.default_int_handler)
    signals = Signals(number for number in STOP_SIGNALS if signal.getsignal(number) in unclaimed)
    request = Request(settings, signals, env=env, eval_env=eval_env, encoder=encoder, core=core, callback=callback)
    main, interrupted = _main_of(algorithm, settings.get("resume")), False
    try:
        main(request)
    except Interrupted:
        interrupted = True
    if signals.received:
        signal.raise_signal(signals.received)
    if interrupted:
        raise KeyboardInterrupt
    if request.result is None:
        raise RunError("the algorithm trained nothing: its main must pass its first argument on to start_run")
    return request.result


def evaluate(
    policy: TrainedPolicy | str | os.PathLike[str],
    env: Environment = None,
    episodes: int = 100,
    *,
    greedy: bool = False,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    num_envs: int = 20,
    max_steps: int | None = None,
) -> Score:
    """Scores a policy on whole episodes, with seeds that training never uses.

    policy: A trained policy, or a run's folder.
    env: As for `train`; None is the id that the policy was trained on.
    episodes: The number of episodes to play.
    greedy: Take the most likely actions instead of sampled ones.
    seed: The random seed of the episodes.
    env_kwargs: Changes to the environment's settings.
    num_envs: The number of episodes that are played in parallel.
    max_steps: Truncate episodes at this length. Without a time limit, None is 10,000 or 20 times training's longest.
    """
    limits = {"episodes": (episodes, 1), "num_envs": (num_envs, 1), "seed": (seed, 0), "max_steps": (max_steps, 1)}
    wrong = {name: pair for name, pair in limits.items() if pair[0] is not None and not _is_whole(*pair)}
    if wrong:
        raise UsageError(
            *(f"{name} must be a whole number from {low} up, not {x!r}" for name, (x, low) in wrong.items())
        )
    if isinstance(policy, str | os.PathLike):
        policy = load_policy(policy)
    if not isinstance(policy, TrainedPolicy):
        raise UsageError(
            f"evaluate takes a policy, such as result.policy, or a run's folder, not {type(policy).__name__}"
        )
    make_room()
    spec = environment_of(policy, env, env_kwargs)
    return scoring.score(policy, spec, episodes, seed=seed, greedy=greedy, num_envs=num_envs, max_steps=max_steps)


def _is_whole(value: Any, lowest: int) -> bool:
    return isinstance(value, Integral) and int(value) >= lowest


def _main_of(algorithm: str | Callable[..., Any] | None, resume: Any) -> Callable[..., Any]:
    if callable(algorithm):
        return algorithm
    if algorithm is None and resume is not None:
        config = read_config(Path(resume).expanduser())
        algorithm = {module: name for name, module in SCRIPTS.items()}.get(config["algorithm"])
        if algorithm is None or config.get("own_script"):
            raise UsageError(
                f"{resume} was trained by your own {config['algorithm']}.py; give its main as the algorithm"
            )
    if (name := str(algorithm or "ppo").lower()) not in ALGORITHMS:
        raise UsageError(f"the algorithm is {', '.join(ALGORITHMS)}, or a script's main, not {algorithm!r}")
    return ALGORITHMS[name].main


def _show_settings_of(function: Any) -> None:
    """Lists every algorithm's settings in a function's signature and help, which notebooks and shells complete."""
    signature, classes = inspect.signature(function), [module.Args for module in reversed(ALGORITHMS.values())]
    hints = {name: hint for each in classes for name, hint in get_type_hints(each).items()}
    described = {name: sentence for each in classes for name, sentence in sentences(each).items()}
    names = [name for name in hints if name != "dry_run"]
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=..., annotation=hints[name]) for name in names
    ]
    *own, others = signature.parameters.values()
    function.__signature__ = signature.replace(parameters=[*own, *keywords, others])
    function.__doc__ = "\n".join(
        [inspect.getdoc(function) or "", "", *(f"{name}: {described[name]}" for name in names)]
    )


_show_settings_of(train)
