"""Environments that draw from the process's global generators. Their own file, since its text gives them away."""

import random
import time
from random import random as uniform

import numpy as np
from everyday import Signal


class Global(Signal):
    def __init__(self):
        super().__init__()
        self.shift = random.gauss()

    def draw(self):
        first = np.random.normal() + uniform()
        # Another thread gets to run in the middle of the step.
        time.sleep(1e-4)
        return self.shift + first + np.random.rand() + random.randint(0, 9)


class Late(Signal):
    """Draws nothing until its sixth observation."""

    age = 0

    def draw(self):
        self.age += 1
        return np.random.rand() if self.age > 5 else 0.0


class Reseeding(Signal):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            np.random.seed(seed)
        return super().reset(seed=seed)

    def draw(self):
        return np.random.rand()


class Holding(Signal):
    """Keeps the generators themselves, as a frozen SciPy distribution does."""

    def __init__(self):
        super().__init__()
        self.module, self.generator = random, np.random.mtrand._rand

    def draw(self):
        return self.module.random() + self.generator.rand()
