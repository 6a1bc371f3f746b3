"""Flags as people type them, defaults, and refusals."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support import ALGORITHMS, TINY, exit_status, launch, planned, script

from cleanjax import presets
from cleanjax.cli.flags import parse_flags
from cleanjax.config.defaults import script_defaults
from cleanjax.config.peer_names import PEER_FLAGS
from cleanjax.config.schedules import scheduled
from cleanjax.hardware import devices
from cleanjax.ppo_impala_atari import Args

pytestmark = pytest.mark.usefixtures("here")


def resolved(algorithm, flags):
    return planned(algorithm, flags).args


@pytest.mark.parametrize(
    ("spellings", "name", "value"),
    [
        ("5e7|50_000_000|50M|50m|50,000,000|50000k|5.0E7", "total_timesteps", 50_000_000),
        ("1 2|1,2|1, 2|'1 2'|[1,2]", "learner_device_ids", (1, 2)),
        ("False|false|0|no", "anneal_lr", False),
        ("|True|true|1", "track", True),
        ("-18|-1.8e1", "target_return", -18.0),
        ("None|none", "reward_clip", None),
        ("GRU|gru", "recurrent", "gru"),
        ("symmetric-kl|symmetric_kl", "exploration", "symmetric_kl"),
        ("20k=5e-4|'{\"20000\": 0.0005}'", "lr_schedule", {20000: 5e-4}),
        ("'mes données/$x'", "run_dir", Path("mes données/$x")),
        (
            """a=1 b=true c=x|a=1,b=True,c=x|'a=1, b=true, c=x'|a=1 --env-kwargs b=true c=x"""
            """|'{"a": 1, "b": true, "c": "x"}'|"{'a': 1, 'b': True, 'c': 'x'}" """,
            "env_kwargs",
            {"a": 1, "b": True, "c": "x"},
        ),
    ],
)
def test_values_as_people_type_them(spellings, name, value):
    for spelling in spellings.split("|"):
        for flag in (f"--{name} ", f"--{name.replace('_', '-')}{'=' if spelling else ''}"):
            assert parse_flags(Args, shlex.split(flag + spelling)) == {name: value}


@pytest.mark.parametrize(
    ("flags", "messages"),
    [
        (
            "--rollout 32 --ppo_epochs=2 --train_for_env_steps 1e6",
            ["--num-steps", "--update-epochs", "--total-timesteps"],
        ),
        (
            "--learnig-rate 1 --seed 1.5 --gamma nan --network cnn",
            ["try --learning-rate", "whole number", "'nan'", "resnet"],
        ),
        ("--run-dir gs://bucket/run", ["not the URL"]),
        ("Pong-v5 --env-kwargs sticky", ["--env-id Pong-v5", "key=value"]),
        (
            "--env-id Breakuot-v5 --num-envs 10 --learner-device-ids 0 1 99 --num-steps 30 "
            "--total-timesteps 5 --gamma 2",
            ["try Breakout-v5", "groups of 2", "try 6 or 12", "at least 300", "no device 99", "from 0 to 1"],
        ),
        ("--num-envs 0 --learner-device-ids 1 1 --hiddens -4", ["--num-envs must", "different ids", "--hiddens must"]),
        ("--num-envs 100000 --num-steps 1024 --total-timesteps 1e9", ["GB are free; lower --num-envs"]),
        (
            "--env-id CartPole-v1 --recurrent lstm --num-envs 4 --num-steps 1000 --hiddens 1e9",
            ["gradients over 1000 steps need 4,000.0 GB", "lower --num-steps"],
        ),
        ("--num-envs 8 --local-num-envs 4", ["give one of the two"]),
        ("--env-id CartPole-v1 --preset fast --network nature", ["is for atari", "needs images"]),
        ("--preset ba3c", ["belongs to impala"]),
        ("--distributed --platform cpu", ["needs --coordinator-address"]),
        ("--process-id 1", ["add --distributed"]),
    ],
)
def test_all_problems_are_named_at_once(flags, messages, capsys, here):
    assert exit_status(script("ppo").main, shlex.split(flags)) == 2
    errors = capsys.readouterr().err
    assert [message for message in messages if message not in errors] == []
    assert not list(here.iterdir())


def test_environments_that_cannot_fit_are_refused_before_they_are_made():
    """In a new process, where no memory that was freed earlier can hide them."""
    output = launch("ppo", "--env-id CheetahRun-v1 --num-envs 200000 --num-steps 8 --total-timesteps 1e9").expect(2)
    assert "200000 environments of CheetahRun-v1 need" in output
    assert "lower --num-envs" in output


def test_a_missing_platform_is_refused_before_training(here):
    output = launch("ppo", f"{TINY} --platform tpu").expect(2)
    assert "error: --platform tpu" in output
    assert "Traceback" not in output
    assert not list(here.iterdir())


def test_every_peer_flag_points_to_one_that_exists():
    known = {name for algorithm in ALGORITHMS for name in script(algorithm).Args.__dataclass_fields__}
    assert {advice.split()[0][2:].removeprefix("no-").replace("-", "_") for advice in PEER_FLAGS.values()} <= known


def test_atari_defaults_are_cleanbas():
    shared = {"num_envs": 128, "num_actor_threads": 2, "num_minibatches": 4, "ent_coef": 0.01, "network": "resnet"}
    ppo = {"num_steps": 128, "update_epochs": 4, "learning_rate": 2.5e-4, "clip_coef": 0.1, "max_grad_norm": 0.5}
    impala = {"num_steps": 20, "optimizer": "rmsprop", "learning_rate": 6e-4, "max_grad_norm": 40}
    assert (shared | ppo).items() <= vars(resolved("ppo", "")).items()
    assert (shared | impala).items() <= vars(resolved("impala", "")).items()


@pytest.mark.parametrize(
    ("flags", "threads"),
    [
        ("", 4),
        ("--num-actor-threads 2", 2),
        ("--num-envs 64", 2),
        ("--async-batch-size 64", 2),
        ("--preset cleanrl --num-envs 128", 1),
    ],
)
def test_an_accelerator_gets_more_actor_threads(flags, threads, monkeypatch):
    monkeypatch.setattr(devices, "accelerated", lambda: True)
    assert resolved("ppo", flags).num_actor_threads == threads


def test_flags_override_the_preset_and_environment_settings_add_up():
    args = resolved("ppo", "--env-id pong-v5 --preset fast --num-steps 32 --env-kwargs noop_max=2 --local-num-envs 12")
    assert (args.env_id, args.network, args.num_steps, args.num_envs) == ("Pong-v5", "small", 32, 12)
    assert {"img_height": 42, "noop_max": 2}.items() <= args.env_kwargs.items()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_default_is_a_flag_and_every_preset_is_valid_and_cited(algorithm):
    tasks = {"atari": "Pong-v5", "continuous": "Hopper-v4", "discrete": "CartPole-v1"}
    flags = script(algorithm).Args.__dataclass_fields__.keys()
    for family in {*presets.read("families")["families"], *presets.read(algorithm)["families"]}:
        names = {name for layer in presets.family_layers(algorithm, [family]) for name in layer}
        assert names <= flags
        assert not names & script_defaults(script(algorithm).Args).keys(), "the script hides a family default"
    for name, preset in presets.named(algorithm).items():
        assert preset["source"] and preset["differences"]
        for family in preset.get("families", tasks):
            assert all(layer.keys() <= flags for layer in presets.preset_layers(algorithm, name, family))
            assert resolved(algorithm, f"--env-id {tasks[family]} --preset {name}").preset == name


def test_help_is_grouped_and_fits_the_task(capsys):
    assert exit_status(script("ppo").main, ["--env-id", "Hopper-v4", "--help"]) == 0
    page = " ".join(capsys.readouterr().out.replace("│", "").split())
    assert "devices and hosts options" in page
    assert "over each rollout. (default: 10)" in page
    assert "Its presets are: cleanrl." in page
    assert page.index("algorithm options") < page.index("task options")
    assert [name for name in Args.__dataclass_fields__ if f"--{name.replace('_', '-')}" not in page] == []


def test_stepwise_and_shared_schedules():
    args = Args(learning_rate=1, lr_schedule={3: 0.5}, ent_coef=0.1, ent_schedule={2: 0.2, 4: 0.4}, anneal_lr=False)
    assert [tuple(scheduled(args, done, 10).values()) for done in range(4)] == [
        (1, 0.1),
        (1, 0.2),
        (0.5, 0.2),
        (0.5, 0.4),
    ]
    later = Args(learning_rate=1, total_timesteps=100, schedule_start=200, schedule_length=400)
    assert scheduled(later, 5, 10)["learning_rate"] == pytest.approx(1 - 250 / 400)
    own = Args(learning_rate=1, critic_learning_rate=4, ent_coef=2, anneal_ent_coef=True, total_timesteps=100)
    assert scheduled(own, 5, 10) == {"learning_rate": 0.5, "critic_learning_rate": 2, "ent_coef": 1}


def test_the_package_and_its_help_do_not_import_jax():
    code = "import sys, cleanjax.cli.console as c, cleanjax.envs.workers; c.main([]); print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("False\n")
