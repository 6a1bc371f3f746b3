"""The public names that a training script needs from the runtime."""

from cleanjax.actors.threads import Actors
from cleanjax.config.settings import Settings
from cleanjax.evaluation.publishing import publish
from cleanjax.hardware.devices import global_devices, local_devices
from cleanjax.learner.learner import Learner, average
from cleanjax.learner.steps import Arrays, Replay
from cleanjax.networks.actor_critic import EncoderFactory
from cleanjax.networks.agent import Agent
from cleanjax.rl.normalisers import LEARNERS
from cleanjax.rl.rollout import Rollout
from cleanjax.rl.state import Policy, State
from cleanjax.run.lifecycle import start_run

__all__ = [
    "LEARNERS",
    "Actors",
    "Agent",
    "Arrays",
    "EncoderFactory",
    "Learner",
    "Policy",
    "Replay",
    "Rollout",
    "Settings",
    "State",
    "average",
    "global_devices",
    "local_devices",
    "publish",
    "start_run",
]
