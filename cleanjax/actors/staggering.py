"""Spreads environments whose episodes have one length over all stages of an episode.

Left alone they would stay in step for ever, and each rollout would show one stage. So an environment's first
episode measures the length, and environment i of N abandons its second after about i/N of that. It does so between
two rollouts, where the critic's value stands in for the rest in any case.
"""

from typing import NamedTuple

import numpy as np


class Stagger(NamedTuple):
    """Every array is `[environments]`. A rollout replaces them and never changes them."""

    share: np.ndarray
    """How much of its second episode an environment plays."""
    resets: np.ndarray
    first_length: np.ndarray
    second_length: np.ndarray

    @classmethod
    def start(cls, envs: range, all_envs: int) -> Stagger:
        return cls(np.array(envs) / all_envs, *np.zeros((3, len(envs)), np.int64))

    def after(self, valid: np.ndarray) -> tuple[Stagger, np.ndarray, np.ndarray]:
        """From a rollout's `[T, columns]` valid steps: those that count as scores, and the environments to restart.

        A second episode that may be abandoned never counts. Otherwise only the short ones would.
        """
        steps, envs = len(valid), len(self.share)
        if self.resets.min() > 1:
            return self, valid, np.zeros(envs, bool)
        playing = valid.reshape(steps, envs, -1).any(2)
        episode = self.resets + (~playing).cumsum(0)
        first = self.first_length + (playing & (episode == 0)).sum(0)
        second = self.second_length + (playing & (episode == 1)).sum(0)
        # A rollout shows every stage of an episode that fits into it.
        unscored = (episode == 1) & (first > steps)
        counted = valid & ~unscored.repeat(valid.shape[1] // envs, 1)
        return Stagger(self.share, episode[-1], first, second), counted, unscored[-1] & (second >= self.share * first)
