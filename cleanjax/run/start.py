"""Where a run starts from: nothing, its own checkpoint, or another run's policy."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cleanjax.evaluation.inference import Inference
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.hardware import cluster
from cleanjax.networks.agent import Agent
from cleanjax.rl.arrays import fill, named, named_arrays
from cleanjax.rl.state import Policy, State
from cleanjax.run import tally
from cleanjax.run.configure import Plan
from cleanjax.storage.bookmark import BOOKMARK, StoredBookmark
from cleanjax.storage.identity import Config
from cleanjax.storage.progress import Progress, Snapshot
from cleanjax.storage.recorder import Recorder


class Start:
    def __init__(self, plan: Plan, config: Config, recorder: Recorder | None, say: Callable[[str], None]) -> None:
        """Process 0 has the `recorder`, and tells the others what it finds."""
        self._plan, self._config, self._recorder, self._say = plan, config, recorder, say
        self.folder: Path | None = recorder.path if recorder else None
        self.unscored: Snapshot | None = None
        """A policy whose evaluation was cut off."""
        self._waiting: Snapshot | None = None
        found = cluster.from_first(self._find)
        self.progress, self._arrays = Progress(**found["progress"]), found["arrays"]
        self.status: str | None = found["status"]
        """Set if there is nothing left to train."""
        self.finished_before: bool = found["finished_before"]
        self.bookmark = self._usable(StoredBookmark.read(self._arrays.pop(BOOKMARK, None)))

    @property
    def awaited_policies(self) -> list[Policy]:
        return [fill(self._policy, arrays) for arrays in self.bookmark.policies]

    def restore(self, fresh: State, extras: Callable[[Policy], dict[str, Any]]) -> State:
        """The checkpoint's state, or a new one: with the networks and optimisers of `--init-from`, if given."""
        stored, self._arrays = self._arrays, {}
        if stored and not self.progress.update:
            # A second network that the other run lacks starts anew.
            own = {
                name: array
                for name, array in named(fresh).items()
                if not name.startswith(("policy.", "extras.optimizer."))
            }
            fresh = fill(fresh, own | stored)
        state = fresh.with_extras(**extras(fresh.policy))
        if self.progress.update:
            state = fill(state, stored)
        elif self._plan.layout.processes > 1:
            # Different hardware may round the initialisation differently.
            state = fill(state, cluster.from_first(lambda: named_arrays(state)))
        self._policy = state.policy
        if not self.finished_before:
            cluster.from_first(self._begin)
        return state

    def policy_of(self, snapshot: Snapshot) -> TrainedPolicy:
        """Just as `load_policy` would give it."""
        arrays = jax.tree.map(np.asarray, named({"policy": snapshot.policy}))
        return TrainedPolicy(self._inference, arrays, snapshot.progress, self._config, self.folder)

    @cached_property
    def _inference(self) -> Inference:
        agent = self._plan.agent
        return Inference.of(Agent(agent.settings, agent.env_spaces, agent.own_encoder, agent.own_core))

    def _usable(self, bookmark: StoredBookmark) -> StoredBookmark:
        if not ((env := self._plan.env.on_device) and self.progress.update):
            return StoredBookmark()
        if bookmark.environment != env.signature:
            self._say("warning: the checkpoint has no state that fits these environments, so they start new episodes")
            return StoredBookmark()
        return bookmark

    def _find(self) -> dict[str, Any]:
        assert self._recorder is not None
        progress, arrays, self._waiting = self._recorder.find_start() or (Progress(), {}, None)
        args, status, finished_before = self._plan.args, None, False
        if not args.eval_every:
            progress = replace(progress, eval_return=None)
        if progress.update:
            earlier = self._recorder.finished_as(progress)
            status = earlier or tally.stop_reason(args, progress, self._plan.last_update, tally.Wishes())
            finished_before = earlier is not None
        return {"progress": asdict(progress), "arrays": arrays, "status": status, "finished_before": finished_before}

    def _begin(self) -> None:
        assert self._recorder is not None
        network = None
        if self._config["own_network"]:
            try:
                network = self._inference.serialise(self._plan.agent.env_spaces)
            except Exception as error:
                cause = str(error).partition("\n")[0]
                self._say(
                    f"warning: your network cannot be stored for any batch size ({cause}), so loading will need it"
                )
        self._recorder.begin(self.progress, network)
        if self._waiting:
            policy = fill({"policy": self._plan.agent.shapes[0]}, self._waiting.policy)["policy"]
            self.unscored = Snapshot(self._waiting.progress, policy)
