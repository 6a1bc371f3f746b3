"""Whole episodes with raw rewards, in an order that no layout changes, and a mean of them that is not biased."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cleanjax.envs.batch import TimeStep

WINDOW = 100


class Episode(NamedTuple):
    step: int
    column: int
    score: float
    length: int
    info: dict[str, float]


class Balance(NamedTuple):
    """Sums over rollout columns, each of which counts its own last few episodes.

    The last 100 episodes to end are mostly short ones for a while after a start. One column's last few are a
    fair sample as soon as it has any, so the mean over columns is fair as soon as each has one.
    """

    sum_of_means: float = 0.0
    columns: int = 0
    empty: int = 0
    """The columns that have finished no episode."""
    short: int = 0
    """The columns that have finished fewer than their part of `WINDOW`."""

    @classmethod
    def of(cls, parts: Iterable[Sequence[float]]) -> "Balance":
        return cls(*map(sum, zip(*parts, strict=True)))

    @property
    def mean(self) -> float | None:
        return self.sum_of_means / self.columns if self.columns and not self.empty else None


class EpisodeCounter:
    """Adds up the running episodes of some of `all_columns` rollout columns."""

    def __init__(self, columns: range, all_columns: int, teams: Sequence[str] = ()) -> None:
        self._first, self._teams, self._steps = columns.start, teams, 0
        self._score, self._length = np.zeros(len(columns)), np.zeros(len(columns), np.int64)
        self._quota = np.array([max(1, len(range(column, WINDOW, all_columns))) for column in columns])
        self._recent, self._ended = np.zeros((len(columns), self._quota.max())), np.zeros(len(columns), np.int64)

    def finished(self, steps: Sequence[TimeStep], valid: np.ndarray) -> list[Episode]:
        """The episodes that end in `steps`, the answers to `[T, B]` actions of which the `valid` ones counted."""
        score, game_over = np.array([step.score for step in steps]), np.array([step.game_over for step in steps])
        scores = self._score + np.where(valid, score, 0).cumsum(0, dtype=np.float64)
        lengths = self._length + valid.cumsum(0)
        counted_score, counted_length = np.zeros_like(self._score), np.zeros_like(self._length)
        episodes = []
        for row, column in np.argwhere(game_over).tolist():
            if length := int(lengths[row, column] - counted_length[column]):
                total = float(scores[row, column] - counted_score[column])
                info = episode_info(steps[row], column, total, self._teams)
                episodes.append(Episode(self._steps + row, self._first + column, total, length, info))
                self._recent[column, self._ended[column] % self._quota[column]] = total
                self._ended[column] += 1
            counted_score[column], counted_length[column] = scores[row, column], lengths[row, column]
        self._score, self._length = scores[-1] - counted_score, lengths[-1] - counted_length
        self._steps += len(steps)
        return episodes

    def balance(self) -> Balance:
        # A game may list an agent that never plays.
        played = (self._ended > 0) | (self._length > 0)
        ended, quota = self._ended[played], self._quota[played]
        means = self._recent[played].sum(1) / np.clip(ended, 1, quota)
        return Balance(float(means.sum()), len(means), int((ended == 0).sum()), int((ended < quota).sum()))


def episode_info(last_step: TimeStep, column: int, score: float, teams: Sequence[str]) -> dict[str, float]:
    """The numbers in the environment's `info`, and in a game of several teams, the return under the agent's."""
    info = (last_step.info or {}).get(column, {})
    return info | {f"{teams[column % len(teams)]}_return": score} if len(set(teams)) > 1 else info


def newest(episodes: Iterable[Episode]) -> list[Episode]:
    """The last `WINDOW`, by step and then by column."""
    return sorted(episodes)[-WINDOW:]
