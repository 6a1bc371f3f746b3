"""Whole episodes with raw rewards, in an order that no layout changes, and a mean of them that is not biased."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

WINDOW = 100

Info = dict[str, float]


class Episode(NamedTuple):
    step: int
    column: int
    score: float
    length: int
    info: Info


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
    def of(cls, parts: Iterable[Sequence[float]]) -> Balance:
        return cls(*map(sum, zip(*parts, strict=True)))

    @property
    def mean(self) -> float | None:
        return self.sum_of_means / self.columns if self.columns and not self.empty else None


class Ended(NamedTuple):
    """The episodes of a rollout. Only the last `WINDOW` are told in full."""

    number: int = 0
    newest: Sequence[Episode] = ()

    @classmethod
    def of(cls, parts: Sequence[Ended]) -> Ended:
        """Ordered by step, and then by column."""
        episodes = sorted(Episode(*episode) for _, newest in parts for episode in newest)
        return cls(sum(number for number, _ in parts), episodes[-WINDOW:])


class Totals(NamedTuple):
    """For each column. A rollout replaces these arrays and never changes them, so that they can be saved later."""

    score: np.ndarray
    length: np.ndarray
    """Both are of the running episode."""
    ended: np.ndarray
    recent: np.ndarray
    """The scores of the last few episodes, in a ring."""


class EpisodeCounter:
    """Adds up the running episodes of some of `all_columns` rollout columns."""

    def __init__(self, columns: range, all_columns: int, teams: Sequence[str] = ()) -> None:
        self._first, self._teams, self._steps = columns.start, teams, 0
        self._quota = np.maximum(1, -((np.array(columns) - WINDOW) // all_columns))
        zeros = np.zeros(len(columns), np.int64)
        self.totals = Totals(zeros.astype(float), zeros, zeros, np.zeros((len(columns), -(-WINDOW // all_columns))))

    def count(
        self, score: np.ndarray, valid: np.ndarray, game_over: np.ndarray, info_at: Callable[[int, int], Info]
    ) -> Ended:
        """From the `[T, B]` answers to actions of which the `valid` ones counted."""
        before, first_step = self.totals, self._steps
        self._steps += len(score)
        running = np.where(valid, np.stack([score, valid], dtype=float), 0).cumsum(1) + np.stack(before[:2])[:, None]
        columns, rows = np.nonzero(game_over.T)
        # An episode's score and length are the running sums at its end, less those at the end before it.
        at_ends, counted = running[:, rows, columns], np.zeros_like(running[:, 0])
        counted[:, columns] = at_ends
        at_ends[:, 1:] -= np.where(columns[1:] == columns[:-1], at_ends[:, :-1], 0)
        played = at_ends[1] > 0
        columns, rows, (scores, lengths) = columns[played], rows[played], at_ends[:, played]

        recent, ordinal = before.recent.copy(), np.arange(len(columns)) - np.searchsorted(columns, columns)
        recent[columns, (before.ended[columns] + ordinal) % self._quota[columns]] = scores
        score_left, length_left = running[:, -1] - counted
        ended = before.ended + np.bincount(columns, minlength=len(recent))
        self.totals = Totals(score_left, length_left.astype(np.int64), ended, recent)

        last = np.argsort(rows, kind="stable")[-WINDOW:]
        newest = [
            Episode(
                first_step + row,
                self._first + column,
                total,
                int(length),
                with_team(info_at(row, column), column, total, self._teams),
            )
            for row, column, total, length in zip(
                *(x[last].tolist() for x in (rows, columns, scores, lengths)), strict=True
            )
        ]
        return Ended(len(rows), newest)

    def balance(self) -> Balance:
        _, length, ended, recent = self.totals
        # A game may list an agent that never plays.
        played = (ended > 0) | (length > 0)
        ended, quota = ended[played], self._quota[played]
        means = recent[played].sum(1) / np.maximum(1, np.minimum(ended, quota))
        return Balance(float(means.sum()), len(means), int((ended == 0).sum()), int((ended < quota).sum()))


def with_team(info: Info, column: int, score: float, teams: Sequence[str]) -> Info:
    """In a game of several teams, an episode's return is also told under the name of its agent's."""
    return info | {f"{teams[column % len(teams)]}_return": score} if len(set(teams)) > 1 else info
