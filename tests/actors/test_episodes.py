"""Counting episodes, and the mean of them that short ones cannot bias."""

import numpy as np
import pytest

from cleanjax.actors.episodes import Balance, Ended, EpisodeCounter


def finished(counter, score, valid, game_over):
    return counter.count(np.array(score), np.array(valid, bool), np.array(game_over, bool), lambda *at: {}).newest


def newest(episodes):
    return Ended.of([(len(episodes), episodes)]).newest


def test_lives_add_up_to_one_episode_across_rollouts():
    counter = EpisodeCounter(range(1), 1)
    assert not finished(counter, [[4], [99], [7]], [[1], [0], [1]], [[0]] * 3)
    (episode,) = finished(counter, [[0], [10]], [[0], [1]], [[0], [1]])
    assert (episode.score, episode.length) == (21, 3)


def test_episodes_are_ordered_by_step_and_then_by_environment():
    ones = np.ones((30, 2))
    ended = [e for columns in (range(2, 4), range(2)) for e in finished(EpisodeCounter(columns, 4), ones, ones, ones)]
    assert [episode[:2] for episode in newest(ended)] == [(step, env) for step in range(5, 30) for env in range(4)]


@pytest.mark.parametrize(("envs", "repeats"), [(16, 60), (1000, 4)])
def test_the_balanced_mean_is_unbiased_from_the_moment_that_it_exists(envs, repeats):
    """Each return is its episode's length, which is from 40 to 60."""
    rng, balanced, plain = np.random.default_rng(envs), [], []
    for _ in range(repeats):
        game_over = np.zeros((130, envs), bool)
        game_over[rng.integers(40, 61, (2, envs)).cumsum(0) - 1, np.arange(envs)] = True
        counter, ended, ones = EpisodeCounter(range(envs), envs), [], np.ones((10, envs))
        for start in range(0, 120, 10):
            ended += finished(counter, ones, ones, game_over[start : start + 10])
            mean = counter.balance().mean
            assert (mean is None) == (not game_over[: start + 10].any(0).all())
            if start >= 50:
                balanced.append(mean)
            if ended:
                plain.append(np.mean([episode.score for episode in newest(ended)]))
    np.testing.assert_allclose(np.reshape(balanced, (repeats, -1)).mean(0), 50, atol=0.6)
    assert min(plain) < 46


def test_a_balance_is_settled_by_100_episodes_in_any_layout():
    ones, counters = np.ones((6, 8)), [EpisodeCounter(range(start, start + 8), 16) for start in (0, 8)]
    for short in (4, 0):
        for counter in counters:
            finished(counter, ones, ones, ones)
        assert Balance.of(counter.balance() for counter in counters) == (16, 16, 0, short)


def test_an_agent_that_never_plays_holds_nothing_up():
    counter = EpisodeCounter(range(2), 2)
    finished(counter, [[3, 0]], [[1, 0]], [[1, 1]])
    assert counter.balance().mean == 3


@pytest.mark.parametrize("seed", range(5))
def test_counting_in_arrays_agrees_with_counting_step_by_step(seed):
    rng, counter = np.random.default_rng(seed), EpisodeCounter(range(3, 10), 10)
    running, expected = np.zeros((7, 2)), []
    for first in range(0, 400, 80):
        score, valid, game_over = rng.normal(size=(80, 7)), rng.random((80, 7)) < 0.7, rng.random((80, 7)) < 0.3
        before = len(expected)
        for row, column in np.ndindex(80, 7):
            running[column] += valid[row, column] * np.array([score[row, column], 1])
            if game_over[row, column] and running[column, 1]:
                expected.append((first + row, 3 + column, *running[column]))
                running[column] = 0
        ended = counter.count(score, valid, game_over, lambda *at: {})
        assert ended.number == len(expected) - before > 100
        np.testing.assert_allclose([episode[:4] for episode in ended.newest], expected[-100:], atol=1e-9)
    last_ten = [np.mean([each[2] for each in expected if each[1] == column][-10:]) for column in range(3, 10)]
    assert counter.balance().mean == pytest.approx(np.mean(last_ten))
