import statistics

import pytest

from cleanjax.atari57 import games, human_normalised


@pytest.mark.parametrize("env_id", ["Pong-v5", "ALE/Pong-v5", "PongNoFrameskip-v4"])
def test_random_play_is_zero_and_the_human_is_one(env_id):
    assert human_normalised(env_id, -20.7) == 0
    assert human_normalised(env_id, 14.6) == 1


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Hopper-v5", "my_envs:Pong-v5", "Pong", ""])
def test_other_environments_have_no_normalised_score(env_id):
    assert human_normalised(env_id, 10) is None


def test_the_table_gives_the_medians_that_cleanba_published():
    table = games().values()
    assert len(table) == 57
    assert round(statistics.median(game.normalise(game.cleanba_impala_50m) for game in table), 2) == 1.66
    assert round(statistics.median(game.normalise(game.cleanba_ppo_50m) for game in table), 2) == 1.60
