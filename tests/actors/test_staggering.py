"""Episodes of one length are spread over their stages, in every back end, and no cut one is scored."""

import gymnasium
import jax_envs
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from support import Folder, largest_difference, planned

import cleanjax
from cleanjax.actors.episodes import EpisodeCounter
from cleanjax.actors.staggering import Stagger
from cleanjax.training import Actors

pytestmark = pytest.mark.usefixtures("here")
LENGTH, ENVS, STEPS = 40, 4, 4
SIZES = {"num_envs": ENVS, "num_steps": STEPS, "num_minibatches": 1, "hiddens": [4], "log_frequency": 1}


class Shift(gymnasium.Env):
    """Ends by itself, with no declared limit."""

    observation_space, action_space = spaces.Box(0, LENGTH, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), 1.0, self.time == LENGTH, False, {}


class Crew(ParallelEnv):
    def __init__(self):
        self.possible_agents, self.metadata, self.shift = ["a", "b"], {}, Shift()

    def observation_space(self, agent):
        return Shift.observation_space

    def action_space(self, agent):
        return Shift.action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, self.shift.reset()[0]), {}

    def step(self, actions):
        answer = self.shift.step(0)
        self.agents = [] if answer[2] else self.agents
        return tuple(dict.fromkeys(self.possible_agents, each) for each in answer)


def rollouts_of(monkeypatch, env, **settings):
    receive, seen = Actors.receive, []
    monkeypatch.setattr(Actors, "receive", lambda actors: seen.append(receive(actors)) or seen[-1])
    result = cleanjax.train(env, total_timesteps=ENVS * 5 * LENGTH * (1 + (env is Crew)), **SIZES | settings)
    return Folder(result.run_dir), np.concatenate([rollout.valid[0, :-1] for rollout in seen])


@pytest.mark.long
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Shift, {}),
        (Crew, {"env_workers": 2}),
        ("MountainCar-v0", {"env_kwargs": {"max_episode_steps": LENGTH}, "num_actor_threads": 2}),
        ("Pendulum-v1", {"max_episode_steps": LENGTH}),
        ("gymnax::MountainCar-v0", {"max_episode_steps": LENGTH}),
    ],
)
def test_episodes_of_one_length_are_spread_out_and_only_whole_ones_are_logged(env, settings, monkeypatch):
    run, valid = rollouts_of(monkeypatch, env, stagger=True, **settings)
    for index, column in enumerate(valid.T[:: valid.shape[1] // ENVS]):
        first, second, *later = np.diff([-1, *np.flatnonzero(~column)]) - 1
        assert {first, *later} == {LENGTH}
        assert 0 <= second - index * LENGTH / ENVS < STEPS
    assert {point.get("charts/avg_episodic_length") for point in run.points} == {None, LENGTH}
    if env != "Pendulum-v1":
        assert abs(run.summary["episodic_return"]) == LENGTH


def test_without_it_they_stay_in_step(monkeypatch):
    _, valid = rollouts_of(monkeypatch, Shift, stagger=False)
    assert (valid == valid[:, :1]).all()


@pytest.mark.long
def test_episodes_that_fit_into_a_rollout_are_left_alone(monkeypatch):
    _, valid = rollouts_of(monkeypatch, jax_envs.Clock, stagger=True, num_steps=8)
    assert (valid == valid[:, :1]).all()


def test_the_scores_stay_unbiased_where_lengths_vary():
    rng, envs = np.random.default_rng(0), 4000
    stagger, counter = Stagger.start(range(envs), envs), EpisodeCounter(range(envs), envs)
    left, second_scores = rng.choice([5, 45], envs), np.full(envs, np.nan)
    for _ in range(40):
        valid, over = np.zeros((2, STEPS, envs), bool)
        for row in range(STEPS):
            valid[row], over[row] = left > 0, left == 1
            left = np.where(left > 0, left - 1, rng.choice([5, 45], envs))
        stagger, counted, abandoned = stagger.after(valid)
        left[abandoned] = 0
        counter.count(np.ones((STEPS, envs)), counted, over, lambda *_: {})
        second_scores = np.where(counter.totals.ended == 2, counter.totals.recent[:, 0], second_scores)
    assert set(second_scores) == {5, 45}
    assert second_scores.mean() == pytest.approx(25, abs=1)


@pytest.mark.long
def test_layouts_agree_and_a_run_on_the_device_resumes_to_the_bit():
    def run(folder, stop_at=None, **layout):
        settings = SIZES | layout | {"total_timesteps": ENVS * 100, "max_episode_steps": LENGTH, "stagger": True}
        cleanjax.train("gymnax::MountainCar-v0", run_dir=folder, callback=lambda at: at.update != stop_at, **settings)
        return Folder(folder)

    run("stopped", 13)
    assert run("stopped").summary["params_sha256"] == run("whole").summary["params_sha256"]
    assert largest_difference(Folder("whole"), run("threads", num_actor_threads=2)) < 1e-4


def test_atari_refuses_it():
    with pytest.raises(cleanjax.UsageError, match="--stagger"):
        planned("ppo", "--env-id Pong-v5 --stagger")
