"""What a step gives: its info, its time limit, and one line when the environment breaks its contract."""

import everyday
import numpy as np
import pytest
from everyday import Answering, Showing, Signal, observed, play
from gymnasium.spaces import Box, Dict, Discrete

from cleanjax.envs.camera import open_camera
from cleanjax.envs.catalogue import describe
from cleanjax.envs.envpool_backend import suites
from cleanjax.errors import RunError, UsageError

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize("workers", [0, 2])
def test_the_numbers_in_info_arrive_when_an_episode_ends(workers):
    infos = [step.info for step in play(describe(everyday.Report), 5, seeds=[1, 2, 3], workers=workers)]
    numbers = {"is_success": 1, "cost/fuel": 0.5, "cost/time": 4}
    assert infos == [None] * 4 + [dict.fromkeys(range(3), numbers), None]


def test_envpools_results_arrive_without_its_bookkeeping():
    *before, last = play(describe("FetchReach-v4"), 50)
    assert all(step.info is None for step in before)
    _, achieved, desired = last.obs
    distances = np.linalg.norm(achieved - desired, axis=1)
    assert last.info == {
        row: {"is_success": distance < 0.05, "distance": pytest.approx(distance, abs=1e-5)}
        for row, distance in enumerate(distances)
    }


def test_each_agent_of_a_game_has_its_team_its_info_and_the_time_limit():
    spec = describe(everyday.Chase, max_episode_steps=3)
    assert spec.teams == ("hunter", "hunter", "prey")
    steps = play(spec, 4, seeds=[1])
    assert [step.info for step in steps[2:]] == [{2: {"caught": 1}}, {0: {"caught": 0}, 1: {"caught": 0}}, None]
    assert steps[3].truncated.tolist() == [True, True, False]
    assert (steps[3].live.any(), steps[4].live.all(), steps[4].obs[0].any()) == (False, True, False)


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        (Signal(100), 3),
        ("ShortSignal-v0", 5),
        ("CliffWalking-v0", 3),
        ("Game2048-v1", 3),
        ("BabyAI-OpenDoor-v0", 3),
        ("Pendulum-v1", 210),
        ("Pong-v5", 3),
    ],
)
def test_the_time_limit_cuts_every_episode_in_every_back_end(source, limit):
    steps = play(describe(source, max_episode_steps=limit), 2 * limit + 2)
    for name, expected in (("truncated", True), ("game_over", True), ("live", False)):
        flagged = [time for time, step in enumerate(steps) if (getattr(step, name) == expected).any()]
        assert flagged == [limit, 2 * limit + 1]
    assert not any(step.terminated.any() for step in steps)
    assert not steps[limit + 1].reward.any()


def test_envpool_resets_just_the_rows_that_were_cut():
    # Always pushing right, the pole falls after 8 to 10 steps, so the rows soon differ in their age.
    steps = play(describe("CartPole-v1", max_episode_steps=9), 100, seeds=range(8))
    cut, fell = (np.array([getattr(step, name) for step in steps]) for name in ("truncated", "terminated"))
    assert cut.any() and fell.any() and len({tuple(column) for column in (cut | fell).T}) > 1
    at_rest = np.abs(observed(steps)).max(-1) <= 0.05
    np.testing.assert_array_equal(at_rest[1:], (cut | fell)[:-1])
    alone = play(describe("CartPole-v1", max_episode_steps=9), 100, seeds=[5])
    np.testing.assert_array_equal(observed(alone)[:, 0], observed(steps)[:, 5])


def test_craftax_loses_no_step_to_its_own_reset():
    if "Craftax-Symbolic-v1" not in suites():
        pytest.skip("this EnvPool has no Craftax")
    resetting, plain = (
        play(describe(f"Craftax-Symbolic{variant}-v1", {"max_episode_steps": 3}), 9) for variant in ("-AutoReset", "")
    )
    assert [step.game_over[0] for step in resetting].count(True) == 2
    np.testing.assert_array_equal(observed(resetting), observed(plain))


class OldReset(Signal):
    def reset(self):
        return super().reset()[0]


class BareReset(Signal):
    def reset(self, seed=None):
        return super().reset()[0]


class Spaceless(Signal):
    action_space = None


class ShortMask(Signal):
    def action_masks(self):
        return np.ones(3, bool)


IMAGE = Box(0, 255, (16, 12, 3), np.uint8)
BROKEN = [
    (OldReset(), r"unexpected keyword argument 'seed'.*must be reset\(self, \*, seed=None.*shimmy"),
    (BareReset(), r"reset\(\) returned an array of shape \(1,\), but must return \(observation, info\)"),
    (Spaceless(), "has no action_space; set self.action_space"),
    (Answering(lambda obs, reward, done, _, info: (obs, reward, done, info)), "returned 4 values, but must .* five"),
    (Answering(lambda obs, _, *rest: (obs, np.ones(2), *rest)), r"shape \(2,\) as its reward.*one number.*sum"),
    (Answering(lambda obs, _, *rest: (obs, None, *rest)), "None as its reward"),
    (Answering(lambda obs, reward, _, *rest: (obs, reward, np.ones(2), *rest)), "each is one boolean"),
    (Answering(lambda _, *rest: (None, *rest)), "gave None as its observation"),
    (Showing(Box(0, 1, (2,)), np.zeros(5)), r"gave shape \(5,\) .* declares shape \(2,\); correct the space"),
    (Showing(IMAGE, np.zeros((3, 16, 12), np.uint8)), r"gave shape \(3, 16, 12\)"),
    (Showing(IMAGE, np.full(IMAGE.shape, 0.5)), "gave float64 values from 0.5 to 0.5 .* declares bytes"),
    (Showing(IMAGE, np.full(IMAGE.shape, 300)), "from 300 to 300"),
    (Showing(Discrete(2), 2), "gave 2 .* whole numbers from 0 to 1"),
    (Showing(Discrete(2), 0.5), "gave 0.5"),
    (Showing(Dict(goal=Discrete(2)), {"gaol": 0}), r"keys \['gaol'\] .* has a part 'goal'"),
    (ShortMask(), "has 3 entries, but the action space has 2"),
]


@pytest.mark.parametrize(
    ("env", "message", "workers"), [*((*case, 0) for case in BROKEN), (*BROKEN[4], 1), (*BROKEN[8], 1)]
)
def test_a_broken_contract_is_one_line(env, message, workers):
    with pytest.raises((RunError, UsageError), match=message) as caught:
        play(describe(env), 1, workers=workers)
    assert "\n" not in str(caught.value)


def test_harmless_liberties_are_taken_as_meant():
    loose = Answering(lambda obs, _, terminated, *rest: (0.25, np.float32([2]), int(terminated), False, None))
    step = play(describe(loose), 1)[1]
    assert (step.obs[0].tolist(), step.reward.tolist()) == ([[0.25], [0.25]], [2, 2])

    class OffTheBoard(Showing):
        def observe(self):
            return self.time

    assert observed(play(describe(OffTheBoard(Discrete(4))), 5))[:, 0].tolist() == [0, 1, 2, 3, 4, 0]


def test_an_environments_own_error_arrives_as_itself_or_with_its_traceback():
    spec = describe(Answering(lambda *_: 1 / 0))
    with pytest.raises(ZeroDivisionError):
        play(spec, 1)
    with pytest.raises(RunError, match=r"(?s)Traceback.*ZeroDivisionError"):
        play(spec, 1, workers=1)


@pytest.mark.parametrize("source", ["everyday:Painted", everyday.Painted(), lambda: everyday.Painted()])
def test_the_camera_sees_what_the_dummy_driver_would_hide(source, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    spec = describe(source)
    with open_camera(spec, 1) as camera:
        step, first = camera.batch.recv(), camera.frame()
        camera.batch.send(everyday.act(spec, step))
        camera.batch.recv()
        assert (first.min(), camera.frame().min(), camera.fps) == (200, 201, 5)


def test_what_does_not_draw_cannot_be_filmed():
    with pytest.raises(UsageError, match="cannot be filmed: it takes no render_mode"), open_camera(describe(Signal), 1):
        pass
