"""The best policy that a run has had. It costs nothing until a checkpoint is written: no state is ever changed."""

import math
from collections import deque
from statistics import fmean

from cleanjax.storage.progress import Rank, Snapshot

# How many earlier policies are kept in reach.
HISTORY = 4


class BestPolicy:
    def __init__(self, stored: Rank | None, steps_per_update: int, lag: int) -> None:
        """`lag` is the updates by which the policy that acts trails the one that is learned from its rollout."""
        self.found: tuple[Snapshot, Rank] | None = None
        """None until one beats the folder's."""
        self._rank, self._steps_per_update, self._lag = stored, steps_per_update, lag
        self._earlier: deque[Snapshot] = deque()

    def offer(self, snapshot: Snapshot, rank: Rank) -> None:
        if self._rank is None or rank > self._rank:
            self._rank, self.found = rank, (snapshot, rank)

    def judge_by_training(self, now: Snapshot) -> None:
        """A score comes from episodes that have ended, so it goes to the policy that acted an episode ago.

        The newest policy may have collapsed already, without a trace in the score.
        """
        progress, earlier = now.progress, self._earlier
        length = fmean(progress.lengths) if progress.lengths else progress.update * self._steps_per_update
        delay = self._lag + math.ceil(length / self._steps_per_update)
        if not earlier or progress.update - earlier[-1].progress.update >= delay / HISTORY:
            earlier.append(now)
        while len(earlier) > 1 and (
            len(earlier) > 2 * HISTORY or earlier[1].progress.update <= progress.update - delay
        ):
            earlier.popleft()
        if progress.settled and progress.balanced_return is not None:
            self.offer(earlier[0], Rank(False, progress.balanced_return))
