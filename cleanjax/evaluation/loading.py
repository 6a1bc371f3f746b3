"""A policy from its run's folder alone. Loading runs no code from there, and imports no environment."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

from cleanjax.errors import UsageError
from cleanjax.evaluation.inference import Inference
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.networks.actor_critic import CoreFactory, EncoderFactory
from cleanjax.networks.agent import Agent
from cleanjax.networks.settings import NetworkSettings
from cleanjax.rl.programs import make_room
from cleanjax.rl.spaces import Spaces
from cleanjax.storage import checkpoints
from cleanjax.storage.folder import OWN_NETWORK, read_config
from cleanjax.storage.formats import FORMAT_VERSION


def load_policy(
    run_dir: str | os.PathLike[str],
    checkpoint: str | int = "latest",
    *,
    encoder: EncoderFactory | None = None,
    core: CoreFactory | None = None,
) -> TrainedPolicy:
    """The policy in a run's folder, at its "latest" or "best" checkpoint or at the one of an update.

    A run with your own `encoder` or `core` needs them again only if this JAX cannot read its network.jax.
    """
    make_room()
    return PolicyLoader(Path(run_dir).expanduser(), encoder, core).load(str(checkpoint))


class PolicyLoader:
    """Builds a run's network once, for any of its checkpoints."""

    def __init__(self, run_dir: Path, encoder: EncoderFactory | None = None, core: CoreFactory | None = None) -> None:
        self._run_dir, self._config, self._format = run_dir, read_config(run_dir), FORMAT_VERSION
        config = self._config
        try:
            spaces, settings = Spaces.from_json(config["spaces"]), NetworkSettings.among(config["settings"])
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise UsageError(f"{run_dir} is damaged: {type(error).__name__}: {error}") from None
        own = config.get("own_modules", {"encoder": "your own"} if config.get("own_network") else {})
        given = {name for name, module in (("encoder", encoder), ("core", core)) if module is not None}
        if given and given != own.keys():
            raise UsageError(f"{run_dir} was trained with {_listed(own) or 'no encoder or core of your own'}")
        if given or not own:
            self._inference = Inference.of(Agent(settings, spaces, encoder, core))
            return
        try:
            self._inference = Inference.read(run_dir / OWN_NETWORK, spaces)
        except Exception as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise UsageError(
                f"{run_dir / OWN_NETWORK} is damaged, or this JAX cannot read it ({cause}). Give {_listed(own)} again: "
                f"{' '.join(f'--{name} module:Name' for name in own)} in a command, or "
                f"cleanjax.load_policy(run_dir, {', '.join(f'{name}=...' for name in own)})"
            ) from None
        # The stored function reads its normalisers in the way of the release that wrote it.
        self._format = config["format_version"]

    def load(self, name: str) -> TrainedPolicy:
        checkpoint = self._choose(name)
        return TrainedPolicy(self._inference, checkpoint.arrays, checkpoint.progress, self._config, self._run_dir)

    def _choose(self, name: str) -> checkpoints.Checkpoint:
        run_dir, warn = self._run_dir, partial(print, file=sys.stderr)
        if name == "best" and (best := checkpoints.best(run_dir)):
            return checkpoints.load(best[1], self._format)
        if name in ("latest", "best") and (newest := checkpoints.load_newest(run_dir, warn, self._format)):
            if name == "best":
                warn("Too few episodes ended to tell which policy was the best, so this is the latest.")
            return newest
        paths = (*checkpoints.listed(run_dir, checkpoints.BEST), *checkpoints.listed(run_dir))
        names = {path.name.removeprefix(checkpoints.BEST): path for path in paths}
        if name in names:
            return checkpoints.load(names[name], self._format)
        if not names:
            raise UsageError(f"{run_dir} has no checkpoint yet")
        updates = ", ".join(sorted(names, key=int))
        raise UsageError(f"{run_dir} has no checkpoint {name!r}; it has those of updates {updates}")


def _listed(own: dict[str, Any]) -> str:
    return " and ".join(f"the {name} ({label})" for name, label in own.items())
