"""Lets the seed decide an environment that draws from `random` or `np.random`, or that never seeds itself.

Those two generators belong to the whole process, and code holds on to them in ways that cannot be redirected:
`from random import choice`, SciPy's distributions. So each environment that may use them keeps a state of its
own, which is put in place while it runs, by one thread at a time. All other environments run as they are.
"""

import copy
import random
import re
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from cleanjax.envs.wrappers import layers

GLOBAL_GENERATORS = (random.random.__self__, np.random.random.__self__)  # type: ignore[attr-defined]
# The word `random`, except in `rng.random()` and in making a generator; and libraries that draw for their caller.
MENTIONS_GLOBALS = re.compile(
    rb"\bimport\b.*\brandom\b|\bfrom\s+(numpy\.)?random\b|\.rvs\(|\b(sklearn|networkx)\b|(?<!space)\.sample\("
    rb"|(?<![\w.])random\.\w|\.random\b(?!\(|\.(default_rng|Generator|RandomState|SeedSequence|PCG64)\b)"
)
# One call that lasts this long is taken to hang, and no longer keeps other threads' environments waiting.
PATIENCE_SECONDS = 30.0
# NumPy seeds from 128 bits of entropy when it is given no seed.
SMALLEST_ENTROPY = 2**64


def mentions_globals(files: Iterable[Path]) -> bool:
    """Errs towards yes, which costs only time. Trying the environment would miss one that draws rarely."""
    return any(MENTIONS_GLOBALS.search(path.read_bytes()) for path in files)


class OwnGenerators:
    """One environment's state of `random` and `np.random`."""

    def __init__(self, seed: int) -> None:
        for_python, for_numpy = np.random.SeedSequence(seed).spawn(2)
        self.python = random.Random(for_python.generate_state(4).tobytes()).getstate()
        self.numpy = np.random.MT19937(for_numpy)

    def fingerprint(self) -> tuple[Any, ...]:
        """Changes with every draw."""
        return self.python, copy.deepcopy(self.numpy).random_raw()


class Turn:
    """One batch's use of the global generators. Within `with`, `run` calls an environment on its own state."""

    _changed = threading.Condition()
    _holder: Turn | None = None

    def __enter__(self) -> Turn:
        with self._changed:
            while (holder := Turn._holder) is not None:
                patience = holder._since + PATIENCE_SECONDS - time.monotonic()
                # An environment may itself step a batch, as one that plays against a policy does.
                if patience <= 0 or holder._thread is threading.current_thread():
                    holder.give_up()
                else:
                    self._changed.wait(patience)
            self._since: float = time.monotonic()
            self._thread: threading.Thread = threading.current_thread()
            self._callers = random.getstate(), get_bit_generator(), np.random.get_state(legacy=False)
            Turn._holder = self
        return self

    def run[T](self, own: OwnGenerators, function: Callable[..., T], *args: Any) -> T:
        if Turn._holder is not self:
            self.__enter__()
        self._since = time.monotonic()
        random.setstate(own.python)
        set_bit_generator(own.numpy)
        result = function(*args)
        own.python = random.getstate()
        return result

    def __exit__(self, *_: object) -> None:
        self.give_up()

    def give_up(self) -> None:
        """Puts the caller's generators back. Another thread may do so for one that hangs."""
        with self._changed:
            if Turn._holder is self:
                python, bit_generator, numpy = self._callers
                random.setstate(python)
                set_bit_generator(bit_generator)
                # Normal numbers are made in pairs, and changing the generator drops the one that was kept.
                if numpy["has_gauss"]:
                    np.random.set_state(numpy)
                Turn._holder = None
                self._changed.notify_all()


class NoTurn(Turn):
    """For environments that leave the global generators alone."""

    def __enter__(self) -> Turn:
        return self

    def run[T](self, own: OwnGenerators, function: Callable[..., T], *args: Any) -> T:
        return function(*args)

    def give_up(self) -> None:
        pass


def seed_the_unseeded(env: Any, seed: int) -> None:
    """Seeds what `reset` may not: `np_random`, the spaces, and NumPy generators that were made with no seed."""
    fresh = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2,)))
    *_, innermost = found = layers(env)
    if isinstance(innermost, gymnasium.Env) and innermost._np_random is None:
        innermost.np_random = fresh.spawn(1)[0]
    for layer in found:
        for name, value in list(getattr(layer, "__dict__", {}).items()):
            if _made_without_seed(value):
                setattr(layer, name, type(value)(np.random.PCG64(fresh.integers(2**63))))
    for name in ("observation_space", "action_space"):
        if isinstance(space := getattr(innermost, name, None), gymnasium.Space):
            # A copy, since all the environments may share one space. A property cannot be replaced.
            with suppress(AttributeError):
                setattr(innermost, name, copy.deepcopy(space))
            getattr(innermost, name).seed(int(fresh.integers(2**31)))


def _made_without_seed(value: Any) -> bool:
    if type(value) not in (np.random.Generator, np.random.RandomState) or value is GLOBAL_GENERATORS[1]:
        return False
    entropy = getattr(value._bit_generator.seed_seq, "entropy", None)
    return isinstance(entropy, int) and entropy >= SMALLEST_ENTROPY
