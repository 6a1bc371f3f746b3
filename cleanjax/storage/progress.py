"""How far a run has come: the part of a checkpoint that is not arrays."""

from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from cleanjax.actors.episodes import WINDOW


@dataclass(frozen=True)
class Progress:
    update: int = 0
    global_step: int = 0
    wall_seconds: float = 0.0
    episodes: int = 0
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)

    @property
    def episodic_return(self) -> float | None:
        return fmean(self.returns) if self.returns else None

    def reached(self, target: float | None) -> bool:
        return target is not None and len(self.returns) == WINDOW and fmean(self.returns) >= target

    def after_update(self, steps: int, wall_seconds: float, ended: int, newest: np.ndarray) -> "Progress":
        return replace(
            self,
            update=self.update + 1,
            global_step=self.global_step + steps,
            wall_seconds=wall_seconds,
            episodes=self.episodes + ended,
            returns=(self.returns + newest["score"].tolist())[-WINDOW:],
            lengths=(self.lengths + newest["length"].tolist())[-WINDOW:],
        )
