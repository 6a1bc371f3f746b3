"""How far a run has come: the part of a checkpoint that is not arrays."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Progress:
    update: int = 0
    global_step: int = 0
    wall_seconds: float = 0.0
    sps: float | None = None
    episodes: int = 0
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    infos: list[dict[str, float]] = field(default_factory=list)
    """These three lists are of the last 100 episodes to end."""
    balanced_return: float | None = None
    """The mean over all environments of each one's last few episodes since the run started or resumed."""
    settled: bool = False
    """Whether `balanced_return` rests on at least 100 episodes."""
    eval_return: float | None = None
    evaluated_update: int = 0

    @property
    def episodic_return(self) -> float | None:
        return fmean(self.returns) if self.returns else None


class Snapshot(NamedTuple):
    """A `Policy`, or its named arrays, as it was after some update."""

    progress: Progress
    policy: Any


class Rank(NamedTuple):
    """Orders policies. Any score from an evaluation counts for more than one from training."""

    evaluated: bool
    score: float


def mean_info(infos: Iterable[dict[str, float]]) -> dict[str, float]:
    """Each name's mean over the episodes that have it."""
    values = defaultdict(list)
    for info in infos:
        for name, value in info.items():
            values[name].append(value)
    return {name: fmean(each) for name, each in values.items()}
