"""The seed decides an environment, wherever it draws from."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import drawing_envs
import everyday
import numpy as np
import pytest
from everyday import observed, play

from cleanjax.envs import randomness
from cleanjax.envs.catalogue import describe, open_envs

pytestmark = pytest.mark.usefixtures("here")

SOURCES = {
    "global": drawing_envs.Global,
    "late": "drawing_envs:Late",
    "reseeding": drawing_envs.Reseeding,
    "holding": drawing_envs.Holding(),
    **{name: everyday.Unseeded(name) for name in ("np_random", "rng", "legacy", "space")},
}


@pytest.mark.parametrize("name", SOURCES)
def test_an_environment_depends_on_its_own_seed_alone(name):
    together = observed(play(describe(SOURCES[name]), 12, seeds=[1, 2, 3]))
    assert len(np.unique(together[-4:])) == 12
    alone = observed(play(describe(SOURCES[name]), 12, seeds=[2]))
    np.testing.assert_array_equal(alone[:, 0], together[:, 1])
    in_worker = observed(play(describe(SOURCES[name]), 12, seeds=[3, 1], workers=1))
    np.testing.assert_array_equal(in_worker, together[:, [2, 0]])


def test_threads_do_not_take_each_others_numbers():
    spec, pairs = describe(drawing_envs.Global), [[1, 2], [3, 4], [1, 2]]
    with ThreadPoolExecutor(3) as threads:
        at_once = list(threads.map(lambda seeds: observed(play(spec, 50, seeds)), pairs))
    np.testing.assert_array_equal(at_once, [observed(play(spec, 50, seeds)) for seeds in pairs])


def test_the_callers_generators_go_on_where_they_were():
    def draws(between):
        random.seed(5)
        np.random.seed(5)
        # One of each pair of normal numbers is now kept for the next call.
        random.gauss(), np.random.normal()
        between()
        return random.gauss(), random.random(), np.random.normal(), np.random.rand()

    assert draws(lambda: play(describe(drawing_envs.Global), 3)) == draws(lambda: None)


def test_environments_that_leave_the_globals_alone_step_side_by_side():
    spec = describe(everyday.Meeting, {"barrier": threading.Barrier(2, timeout=10)})
    with ThreadPoolExecutor(2) as threads:
        assert len(list(threads.map(lambda seed: play(spec, 2, [seed]), [1, 2]))) == 2


@pytest.mark.parametrize("freed_by", ["abort", "patience"])
def test_an_environment_that_hangs_does_not_hold_up_the_others_for_ever(freed_by, monkeypatch):
    hanging, released = threading.Event(), threading.Event()
    spec = describe(lambda: everyday.Answering(lambda *answer: (hanging.set(), released.wait(20), answer)[2]))
    assert spec.draws_globally
    other = describe(drawing_envs.Global)
    expected = observed(play(other, 3))
    batch = open_envs(spec, [1])
    with ThreadPoolExecutor(1) as threads:
        stuck = threads.submit(batch.send, everyday.act(spec, batch.recv()))
        hanging.wait(5)
        if freed_by == "abort":
            batch.abort()
        else:
            monkeypatch.setattr(randomness, "PATIENCE_SECONDS", 0.1)
        np.testing.assert_array_equal(observed(play(other, 3)), expected)
        assert not stuck.done()
        released.set()
