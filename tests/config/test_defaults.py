"""What a script declares, and what a preset's file says, against the family's defaults."""

from dataclasses import dataclass, field
from enum import Enum

import pytest
from support import planned, train

from cleanjax import UsageError
from cleanjax import ppo_impala_atari as ppo
from cleanjax.training import Count, Settings, by_family

pytestmark = pytest.mark.usefixtures("here")


class Colour(Enum):
    RED, BLUE = 1, 2


@dataclass(frozen=True)
class Copied(Settings):
    learning_rate: float = 2.5e-4
    normalize_obs = False
    clip_coef: float = 0.2
    update_epochs: Count = by_family(4)
    env_kwargs: dict = field(default_factory=lambda: {"max_episode_steps": 50})
    colour: Colour = Colour.RED
    sizes: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Extended(ppo.Args):
    clip_coef: float = 0.3


def test_a_literal_wins_whatever_its_value():
    args = planned("ppo", "--env-id CartPole-v1", Copied).args
    assert (args.learning_rate, args.normalize_obs, args.env_kwargs) == (2.5e-4, False, {"max_episode_steps": 50})
    assert planned("ppo", "--env-id Pong-v5", Copied).args.clip_coef == 0.2
    assert planned("ppo", "--env-id Pong-v5", Extended).args.clip_coef == 0.3
    assert planned("ppo", "--env-id Pong-v5").args.clip_coef == 0.1
    assert planned("ppo", "--env-id Hopper-v4", Copied).args.update_epochs == 10


def test_a_scripts_flags_keep_their_ranges_and_may_have_any_type():
    args = planned("ppo", "--env-id CartPole-v1 --colour BLUE --sizes 1 2", Copied).args
    assert (args.colour, args.sizes) == (Colour.BLUE, [1, 2])
    with pytest.raises(UsageError, match=r"(?s)--update-epochs must be at least 1.*--learning-rate must be at least 0"):
        planned("ppo", "--env-id CartPole-v1 --update-epochs 0 --learning-rate -1", Copied)


def test_a_preset_can_be_a_file_as_an_editor_saves_it(here):
    text = """env-id = "CartPole-v1"\r\ntotal_timesteps = 2e5\r\nhiddens = [8, 8]\r\nlearning_rate = 0.5\r\n\
gamma = 0.5\r
[env_kwargs]\r\nmax_episode_steps = 9\r\n[families.discrete]\r\nnum_envs = 2\r\n[families.atari]\r\nnum_envs = 4\r\n"""
    (here / "Mes réglages.toml").write_text(text, encoding="utf-8-sig", newline="")
    args = planned("ppo", "--preset 'Mes réglages.toml' --gamma 0.9", Copied).args
    assert (args.env_id, args.total_timesteps, args.hiddens, args.num_envs) == ("CartPole-v1", 200_000, (8, 8), 2)
    assert (args.learning_rate, args.gamma, args.env_kwargs) == (0.5, 0.9, {"max_episode_steps": 9})


@pytest.mark.parametrize(
    ("text", "cause"),
    [("learnig_rate = 1", "try --learning-rate"), ("seed = ", "not a TOML"), ("[families.doom]", "no family doom")],
)
def test_a_mistake_in_a_presets_file_is_named(text, cause, here):
    (here / "mine.toml").write_text(text)
    with pytest.raises(UsageError, match=cause):
        planned("ppo", "--env-id CartPole-v1 --preset mine.toml")


@pytest.mark.long
@pytest.mark.parametrize(("flags", "used"), [("--precision bfloat16", "bfloat16"), ("--network mlp", "float32")])
def test_the_config_holds_the_precision_that_was_used(flags, used):
    config = train("ppo", f"--env-id toy_envs:BrightSide --network small --smoke-test {flags}").config
    assert config["precision"] == config["settings"]["precision"] == used
