"""The devices that a script has chosen for its actors and its learners. The flags only suggest them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax

from cleanjax.errors import RunError, UsageError
from cleanjax.hardware import devices
from cleanjax.hardware.layout import Layout


class Placement:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.actors: Sequence[Any] = ()
        self.learners: Sequence[Any] = ()
        """Both are this process's own."""
        self._all_learners: Sequence[Any] = ()

    def place_actors(self, chosen: Sequence[Any]) -> None:
        if not chosen or not set(chosen) <= set(jax.local_devices()):
            raise UsageError("the actors need one or more of this process's devices, as local_devices(ids) gives")
        self.actors = list(chosen)
        self._resize(actor_devices=len(chosen))

    def place_learners(self, chosen: Sequence[Any] | None) -> None:
        own = [device for device in chosen or () if device.process_index == jax.process_index()]
        if not chosen or len(own) * jax.process_count() != len(chosen):
            raise UsageError(
                "the learner needs partial(jax.pmap, axis_name=LEARNERS, devices=...), with as many devices from "
                "every process, as global_devices(ids) gives"
            )
        self.learners, self._all_learners = own, list(chosen)
        self._resize(learner_devices=len(own))

    def settled(self) -> tuple[Layout, Sequence[Any], Sequence[Any]]:
        if not (self.actors and self.learners):
            raise RunError("the script must make its Learner and its Actors before it collects a rollout")
        return self.layout, self.actors, self.learners

    @property
    def is_shared(self) -> bool:
        return bool(set(self.actors) & set(self.learners))

    def summary(self) -> str:
        return devices.summary(self.actors, self._all_learners)

    def _resize(self, **counts: Any) -> None:
        self.layout = replace(self.layout, **counts)
        if problems := list(self.layout.problems()):
            raise UsageError(*(f"on the devices that the script chose, {problem}" for problem in problems))
