"""Ids, factories and instances, and their settings."""

import os
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import everyday
import gymnasium
import numpy as np
import pytest
from everyday import Signal, observed, play

from cleanjax.envs.catalogue import describe, merge_kwargs
from cleanjax.errors import UsageError

pytestmark = pytest.mark.usefixtures("here")


def lengths(spec, **how):
    """The length of each environment's first episode."""
    return np.array([step.game_over for step in play(spec, 8, **how)]).argmax(0).tolist()


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("source", "label", "from_python"),
    [
        ("everyday:make_signal", "everyday:make_signal", False),
        ("ShortSignal-v0", "ShortSignal-v0", False),
        (lambda: Signal(3), "Signal", True),
        (partial(Signal, length=3), "Signal", True),
        (Signal(3), "Signal", True),
        (gymnasium.make("ShortSignal-v0"), "ShortSignal-v0", True),
    ],
)
def test_every_kind_of_source_plays_the_same_here_and_in_a_worker(source, label, from_python):
    spec = describe(source)
    assert (spec.env_id, spec.from_python, lengths(spec)) == (label, from_python, [3, 3])
    assert Path(everyday.__file__) in spec.source_files
    np.testing.assert_array_equal(observed(play(spec, 5, workers=1)), observed(play(spec, 5)))


def test_an_instance_is_copied_as_it_was_given():
    env = Signal(3)
    spec = describe(env)
    env.length = 5
    assert lengths(spec) == [3, 3]
    assert not hasattr(env, "time")


def test_a_notebooks_classes_and_ids_reach_the_workers():
    code = """
import gymnasium, everyday
from random import random
from cleanjax.envs.catalogue import describe
class Mine(everyday.Signal):
    def draw(self):
        return random() if self.time > 2 else 0
gymnasium.register("Maze-v0", Mine)
for source in (Mine(), "Maze-v0", "__main__:Mine"):
    spec = describe(source)
    here, there = (everyday.observed(everyday.play(spec, 4, workers=workers)) for workers in (0, 1))
    print(spec.backend, (here == there).all(), len(set(here[-1, :, 0])))
"""
    assert python(code).splitlines() == ["gymnasium True 2"] * 3


def locked():
    env = Signal(3)
    env.lock = threading.Lock()
    return env


def converted_board_game():
    from pettingzoo.classic.tictactoe.tictactoe import env
    from pettingzoo.utils import aec_to_parallel

    return aec_to_parallel(env())


SHARED = Signal()


@pytest.mark.parametrize(
    ("source", "kwargs", "message"),
    [
        (locked(), {}, "cannot be copied .*pass a function that makes a new one"),
        (lambda: SHARED, {}, "same Signal twice"),
        (lambda: gymnasium.wrappers.TimeLimit(SHARED, 5), {}, "same Signal twice"),
        (Signal(), {"length": 3}, r"takes no env_kwargs \(length\)"),
        (lambda: None, {}, "returned a NoneType"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), {}, "must return one Gymnasium environment"),
        (3, {}, "not 3"),
        ("everyday:Configured", {}, "missing 1 required"),
        ("everyday:make_signals", {}, "try make_signal"),
        ("./everyday.py:Signal", {}, "without .py"),
        ("pettingzoo.classic.tictactoe_v3:env", {}, "takes turns.*also plays the opponents' moves"),
        (converted_board_game, {}, "takes turns"),
        ("everyday:Chase", {"prey_sees": 2}, r"hunter_0 and prey_0 have different spaces.*pad_observations_v0"),
        ("TicTacToe-v1", {}, "several players.*module:parallel_env"),
    ],
)
def test_what_cannot_be_used_says_what_to_do(source, kwargs, message):
    with pytest.raises(UsageError, match=message):
        describe(source, kwargs)


def test_what_cannot_be_pickled_still_runs_in_the_thread():
    lock = threading.Lock()
    spec = describe(lambda: lock and Signal(3))
    assert lengths(spec) == [3, 3]
    with pytest.raises(UsageError, match=r"cannot be pickled.*--env-workers 0"):
        lengths(spec, workers=1)


def test_a_config_calls_only_the_users_own_functions(here, monkeypatch):
    (here / "my_task.py").write_text(
        "import everyday, functools\nfrom os import makedirs\nplant = functools.partial(makedirs, 'planted')\n"
        "def make(): return everyday.Signal(3)"
    )
    monkeypatch.syspath_prepend(here)
    assert lengths(describe("my_task:make", named=False)) == [3, 3]
    assert lengths(describe("everyday:Signal", named=False)) == [4, 4]
    for source in ("os:makedirs", "my_task:makedirs", "my_task:plant", "everyday:make_signal"):
        with pytest.raises(UsageError, match=f"confirm it with --env-id {source}"):
            describe(source, {"name": "planted"} if "makedirs" in source else {}, named=False)
    assert not (here / "planted").exists()


def test_nested_settings_merge():
    base = {"config": {"lanes": 2, "view": {"cars": 5}}, "prices": {"BRK.B": 1}}
    merged = merge_kwargs(base, None, {"config.view.range": 9}, {"config": {"lanes": 4}})
    assert merged == {"config": {"lanes": 4, "view": {"cars": 5, "range": 9}}, "prices": {"BRK.B": 1}}
    assert base["config"] == {"lanes": 2, "view": {"cars": 5}}


@pytest.mark.parametrize("source", ["Configured-v0", partial(everyday.Configured, config={"lanes": 2, "cars": 3})])
def test_a_nested_setting_keeps_the_rest_of_its_default(source):
    assert observed(play(describe(source, {"config.lanes": 4}), 0))[0, 0] == 43


def test_the_process_is_left_as_it_was():
    # Gymnasium, NumPy and JAX change the filters and the variables as they load, whoever imports them.
    code = """
import os, sys, warnings, gymnasium, jax, numpy.random, scipy.special
def state(): return sys.path[:], warnings.filters[:], dict(os.environ), os.getcwd()
before = state()
import everyday
from cleanjax.envs.camera import open_camera
from cleanjax.envs.catalogue import describe
with open_camera(describe("everyday:Painted"), 1) as camera:
    camera.frame()
assert "envpool" not in sys.modules
with warnings.catch_warnings(record=True) as warned:
    everyday.play(describe("CartPole-v1"), 1)
everyday.play(describe("Game2048-v1"), 1)
assert not warned, warned[0]
assert state() == before
"""
    python(code)


def test_without_opengl_whatever_does_not_need_it_runs(here, monkeypatch):
    for name in ("libOpenGL.so.0", "libEGL.so.1"):
        (here / name).touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(here), prepend=os.pathsep)
    assert subprocess.run([sys.executable, "-c", "import envpool"], capture_output=True).returncode
    code = """
import everyday
from cleanjax.envs.catalogue import describe
for task in ("Pong-v5", "CartPole-v1", "MiniGrid-Empty-5x5-v0", "Taxi-v3"):
    everyday.play(describe(task), 2)
for task in ("Hopper-v4", "gfootball/academy_corner-v1", "Mjlab-Cartpole-Balance-v0"):
    try:
        describe(task)
    except Exception as error:
        print(type(error).__name__, str(error).rpartition("install ")[2])
"""
    assert python(code).splitlines() == ["UsageError libegl1 libopengl0"] * 3


def test_envpool_leaves_the_callers_plots_alone(monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    code = """
import os, sys
from cleanjax.envs.catalogue import describe
describe("CartPole-v1")
assert "matplotlib" not in sys.modules
describe("Game2048-v1")
import matplotlib
print(matplotlib.get_backend(auto_select=False), os.environ.get("MPLBACKEND"))
"""
    assert python(code).split() == ["None", "None"]
