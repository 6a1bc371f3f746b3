"""What goes into a run and what comes out of it, for a command and for a call from Python alike."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from cleanjax.config.settings import Settings
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.networks.actor_critic import CoreFactory, EncoderFactory
from cleanjax.run.signals import Signals


class Script(NamedTuple):
    args_class: type[Settings]
    defaults: str
    """The algorithm whose defaults and presets apply."""
    path: Path
    encoder: EncoderFactory | None
    core: CoreFactory | None


@dataclass
class Update:
    """What a callback receives after each update. Its `policy` is a copy that later updates do not change."""

    update: int
    """The number of the update that has just ended, counted from 1."""
    global_step: int
    """The steps taken so far, by all environments together."""
    metrics: dict[str, float]
    """The update's metrics under their logged names, with those of the latest evaluation that has ended."""
    _make_policy: Callable[[], TrainedPolicy] = field(repr=False)

    @cached_property
    def policy(self) -> TrainedPolicy:
        """As it is now, also if it is kept for later."""
        return self._make_policy()


@dataclass(frozen=True)
class Result:
    """How a run ended."""

    run_dir: Path | None
    """The run's folder. With several processes, only the first has one."""
    status: str
    """One of completed, target_reached, time_limit, and stopped (by the callback)."""
    global_step: int
    """The steps taken, by all environments together."""
    episodic_return: float | None
    """The mean return of the last 100 training episodes, or None if none has ended."""
    eval_return: float | None
    """The final policy's mean return in evaluation, if `eval_every` was given."""
    policy: TrainedPolicy = field(repr=False)
    """The final policy."""


@dataclass
class Request:
    """`cleanjax.train` gives one to a script's `main` in place of a command line."""

    settings: dict[str, Any]
    """Those that were given, by their Python names."""
    signals: Signals
    command: list[str] | None = None
    """None for a call from Python."""
    env: Any = None
    """A factory or an instance, in place of an id."""
    eval_env: Any = None
    encoder: EncoderFactory | None = None
    core: CoreFactory | None = None
    callback: Callable[[Update], Any] | None = None
    last_resort: Callable[[BaseException], None] | None = None
    """Ends the process after a failure that leaves threads or peers stuck. Only a command has one."""
    result: Result | None = None
