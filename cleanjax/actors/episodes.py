"""Whole episodes with raw rewards, in an order that no layout changes."""

from collections.abc import Sequence

import numpy as np

WINDOW = 100
EPISODE = np.dtype([("step", np.int64), ("column", np.int64), ("score", np.float64), ("length", np.int64)])


class EpisodeCounter:
    """Adds up the running episodes of some rollout columns."""

    def __init__(self, columns: range) -> None:
        self._first = columns.start
        self._score, self._length = np.zeros(len(columns)), np.zeros(len(columns), np.int64)

    def finished(self, score: np.ndarray, valid: np.ndarray, game_over: np.ndarray) -> np.ndarray:
        """The episodes that end within these `[T, B]` steps."""
        scores = self._score + np.where(valid, score, 0).cumsum(0, dtype=np.float64)
        lengths = self._length + valid.cumsum(0)
        counted_score, counted_length = np.zeros_like(self._score), np.zeros_like(self._length)
        episodes = []
        for step, column in zip(*np.nonzero(game_over), strict=True):
            if length := lengths[step, column] - counted_length[column]:
                episodes.append((step, self._first + column, scores[step, column] - counted_score[column], length))
            counted_score[column], counted_length[column] = scores[step, column], lengths[step, column]
        self._score, self._length = scores[-1] - counted_score, lengths[-1] - counted_length
        return np.array(episodes, EPISODE)


def newest(episodes: Sequence[np.ndarray]) -> np.ndarray:
    """The last `WINDOW` of one rollout's episodes, by step and then by column."""
    joined = np.concatenate(episodes)
    return joined[np.lexsort((joined["column"], joined["step"]))[-WINDOW:]]
