"""Bad input gets one line that names the cause, and nothing is lost."""

import shlex
from pathlib import Path

import pytest
from support import TINY, exit_status, train

from cleanjax.cli import console

pytestmark = pytest.mark.usefixtures("here")


def refusal(words, capsys, status=2):
    capsys.readouterr()
    assert exit_status(console.main, shlex.split(words)) == status
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--total-timesteps 9e28", "--total-timesteps cannot hold 9e28"),
        ("--seed 1e999999999999", "--seed"),
        ("--adam-eps 1e-60", "--adam-eps cannot hold 1e-60"),
        ("--reward-scale 1e39", "--reward-scale cannot hold"),
        ("--lr-schedule=-5=0.1", "--lr-schedule must be at least 1, not -5"),
        ("--ent-schedule 5=-1", "--ent-schedule must be at least 0"),
        ("--update-epochs 0", "--update-epochs must be at least 1"),
        ("--clip-coef 0", "--clip-coef must be above 0"),
        ("--actor-obs goal", "CartPole-v1 has no 'goal'"),
        ("--recurrent core", "as core="),
        ("--eval-env-kwargs a=1", "needs --eval-every"),
        ("--preset missing.toml", "No such file"),
        ("--resume nowhere", "no such folder"),
        ("--dry-run --distributed --num-processes 3", "must divide among 3 actor threads"),
    ],
)
def test_a_setting(flags, cause, capsys, here):
    assert cause in refusal(f"ppo {TINY} {flags}", capsys)
    assert not list(here.iterdir())


def test_a_dry_run_needs_neither_the_devices_nor_the_peers(here):
    flags = "--dry-run --platform tpu --distributed --num-processes 2 --learner-device-ids 4 5 6 7"
    assert exit_status(console.main, ["impala", *flags.split()]) == 0
    assert not list(here.iterdir())


def test_an_export_overwrites_nothing_of_the_run(capsys):
    run = train("ppo", f"{TINY} --total-timesteps 64")
    config = run.config
    Path("folder.jax").mkdir()
    for output in ("run/config.json", ".", "policy.pt"):
        assert "must be a file that ends in .jax" in refusal(f"export run --output {output}", capsys)
    assert "keeps for itself" in refusal("export run --output run/network.jax", capsys)
    assert "Is a directory" in refusal("export run --output folder.jax", capsys, 1)
    assert run.config == config
