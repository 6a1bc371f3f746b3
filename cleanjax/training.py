"""The public names that a training script needs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from cleanjax.actors.threads import ActorTeam
from cleanjax.cli.training_command import as_command
from cleanjax.config.settings import Settings, by_family
from cleanjax.config.values import read_settings
from cleanjax.errors import RunError
from cleanjax.hardware.devices import global_devices, local_devices
from cleanjax.learner.learner import DeviceLearner, Replay, SecondNetwork
from cleanjax.learner.passes import average
from cleanjax.learner.steps import Arrays, Loss
from cleanjax.networks.actor_critic import CoreFactory, EncoderFactory
from cleanjax.networks.agent import Agent
from cleanjax.ranges import Count, Fraction, Index, Positive, Weight
from cleanjax.rl.normalisers import LEARNERS, Moments
from cleanjax.rl.programs import reusing
from cleanjax.rl.rollout import Rollout
from cleanjax.rl.state import Policy, State
from cleanjax.run.lifecycle import running
from cleanjax.run.request import Request, Result, Script
from cleanjax.run.run import Run

__all__ = [
    "LEARNERS",
    "Actors",
    "Agent",
    "Argv",
    "Arrays",
    "CoreFactory",
    "Count",
    "EncoderFactory",
    "Fraction",
    "Index",
    "Learner",
    "Moments",
    "Policy",
    "Positive",
    "Replay",
    "Result",
    "Rollout",
    "SecondNetwork",
    "Settings",
    "State",
    "Weight",
    "average",
    "by_family",
    "global_devices",
    "local_devices",
    "publish",
    "reusing",
    "start_run",
]


Argv = Sequence[str] | Request | None
"""What a script's `main` passes on: a command line, the process's own (None), or a call of `cleanjax.train`."""


@contextmanager
def start_run[S: Settings](
    args_class: type[S],
    argv: Argv,
    *,
    defaults: str,
    script: str,
    encoder: EncoderFactory | None = None,
    core: CoreFactory | None = None,
) -> Iterator[Run[S]]:
    """Opens the run. On leaving, saves it and writes its outputs, and raises or exits unless it finished.

    `defaults` names the algorithm whose defaults and presets apply. `script` is the caller's `__file__`,
    whose text is part of the run's identity. `encoder` and `core` replace the built-in ones.
    """
    if isinstance(argv, Request):
        encoder, core = argv.encoder or encoder, argv.core or core
        argv.settings = read_settings(args_class, argv.settings.items())
    described = Script(args_class, defaults, Path(script), encoder, core)
    with ExitStack() as stack:
        request = argv if isinstance(argv, Request) else stack.enter_context(as_command(described, argv))
        yield stack.enter_context(running(described, request))


def publish(run: Run) -> Result:
    """The result of a run that has ended, for its script's `main` to return."""
    if run.request.result is None:
        raise RunError("a script publishes its run after the `with start_run` block, in which it has made its state")
    return run.request.result


class Learner(DeviceLearner):
    def __init__(self, run: Run, pmap: Callable[..., Any], loss: Loss, standardise: str | None = None) -> None:
        """`pmap` is a `partial` of `jax.pmap` with the learner devices. `standardise` names a target to normalise."""
        placement = run.placement
        placement.place_learners(getattr(pmap, "keywords", {}).get("devices"))
        super().__init__(
            pmap,
            loss,
            standardise,
            agent=run.agent,
            layout=placement.layout,
            local_devices=placement.learners,
            pace=run,
            restore=run.restore,
            discounted_rewards=run.discounted_rewards,
        )
        run.learner = self
        run.cleanup.callback(self.close)


class Actors(ActorTeam):
    def __init__(self, run: Run, actor_devices: Sequence[Any]) -> None:
        run.placement.place_actors(actor_devices)
        super().__init__(supervisor=run)
        run.actors = self
