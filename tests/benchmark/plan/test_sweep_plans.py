import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sweep_support import AWKWARD, COMMAND, exit_status

from cleanjax.benchmark import Experiment, ParamGrid, RunDescription, run, runner_argparser
from cleanjax.benchmark.launcher import main
from cleanjax.errors import UsageError


def printed(capsys):
    return [shlex.split(line) for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize("flags", [["--workers", "0"], ["--dry-run"], ["--dry_run", "True"]])
def test_the_default_plan_is_ppo_and_impala_on_cartpole(workspace, capsys, flags):
    main(["--num-seeds", "3", *flags])
    assert {(words[2], *words[-4:]) for words in printed(capsys)} == {
        (f"cleanjax.{script}", "--env-id", "CartPole-v1", "--seed", seed)
        for script in ("ppo_impala_atari", "impala_atari")
        for seed in "123"
    }
    assert not Path("sweeps").exists()


def test_environments_seeds_and_grid_multiply(workspace, capsys):
    flags = "--env_ids A,B C --num-seeds=2 --start-seed 0 --grid lr=1,-2 --grid n=x --smoke-test --dry-run"
    main(["--command", "train 'a b'", *flags.split()])
    commands = printed(capsys)
    assert len(commands) == 12
    assert commands[-1] == [
        "train",
        "a b",
        "--smoke-test",
        "--env-id",
        "C",
        "--seed",
        "1",
        "--lr=-2",
        "--n=x",
    ]


def test_a_command_keeps_its_own_environment(workspace, capsys):
    main(["--command", "train --env-id Pong-v5", "--dry-run"])
    assert "CartPole" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--num-seeds 1e12", "limit is 100,000"),
        ("--num-seeds 99999 --grid a=1,2 b=1,2", "399,996 runs"),
        ("--num-seeds 50001", "100,002 runs"),
        ("--num-seeds 0", "1 or more"),
        ("--workers 1.5", "whole number"),
        ("--num-seed 3", "did you mean --num-seeds?"),
        ("--total-timesteps 5", "go in --command"),
        ("--grid lr", "NAME=A,B"),
        ("--grid seed=1,2", "--num-seeds"),
        ("--grid a-b=1 a_b=2", "all its values at once"),
        ("--grid a=1,1", "2 times"),
        ('--command "train \'a"', "no closing quotation"),
        ("--command ''", "empty"),
        ("--command no-such-program", "no-such-program is not a program"),
        ("--command 'cleanjax ppo --run-dir x'", "every run in one folder"),
        ("--runner ray", "processes or slurm"),
        ("--followers film", "eval or record"),
        ("--run no.such", "no module"),
        ("--run nothing.py", "no file"),
        ("--run json", "RUN_DESCRIPTION"),
        ("--run json --num-seeds 2", "from its description"),
        ("--slurm-detach", "--runner slurm"),
        ("--train-dir train.py", "cannot use"),
        ("--status nowhere", "not a sweep's folder"),
    ],
)
def test_bad_input_is_refused_with_its_cause(workspace, capsys, flags, message):
    assert exit_status(main, shlex.split(flags)) == 2
    assert message in capsys.readouterr().err
    assert not Path("sweeps").exists()


def test_a_huge_grid_is_refused_before_it_is_expanded():
    with pytest.raises(UsageError, match="limit"):
        ParamGrid([("a", range(10**9)), ("b", range(10**9))]).generate_params()


def test_a_description_as_sample_factory_writes_them():
    grid = ParamGrid(
        [("seed", np.arange(2)), (("lr", "ids"), [(np.float64(0.1), np.array([1, 2]))]), ("kw", [{"a": 1}])]
    )
    experiment = Experiment("e", "python -m x", grid.generate_params(randomize=False), env_vars={"A": 1})
    description = RunDescription("d", [experiment], use_gpus=True, experiments_per_gpu=2, max_parallel=4)
    (command, name, root_dir, env_vars), _ = description.generate_experiments()
    assert command == """python -m x --seed=0 --lr=0.1 --ids 1 2 '--kw={"a": 1}'"""
    assert name.startswith("seed=0,lr=0.1,ids=1+2")
    assert (root_dir, env_vars) == ("d/e", {"A": "1"})


def test_sample_factorys_keywords():
    experiment = Experiment(name="e", cmd="x y", param_generator=[{"a": 1}])
    assert [command for command, *_ in RunDescription("d", [experiment]).generate_experiments()] == ["x y --a=1"]


def test_a_shuffled_grid_has_the_same_folders():
    def names(randomize):
        params = ParamGrid([("seed", range(50))]).generate_params(randomize)
        return [name for _, name, *_ in RunDescription("d", [Experiment("e", "x", params)]).generate_experiments()]

    assert names(True) != names(False)
    assert sorted(names(True)) == sorted(names(False))


def test_flags_override_the_description(workspace, capsys):
    description = RunDescription("s", [Experiment("e", COMMAND)], train_dir="sweeps", max_parallel=0, report=False)
    assert run(description, runner_argparser().parse_args([])) == 0
    assert workspace.runs() == []
    flags = "--runner processes --max_parallel=2 --pause_between=0 --num_gpus=1 --experiments_per_gpu=-1"
    assert run(description, runner_argparser().parse_args(flags.split())) == 0
    assert workspace.statuses() == ["completed"]


def test_a_misspelt_option_in_a_description_is_refused(workspace, capsys):
    description = RunDescription("s", [Experiment("e", COMMAND)], slurm_node=2)
    assert exit_status(lambda argv: run(description, runner_argparser().parse_args(argv)), []) == 2
    assert "did you mean slurm_nodes?" in capsys.readouterr().err


def test_any_name_stays_inside_the_sweep():
    names = [*AWKWARD, "..", ".", "/etc", "a\nb", "é" * 300]
    experiments = [Experiment(name, "x", [{name: name}]) for name in names]
    sweep = Path("/sweep")
    folders = [each.folder for each in RunDescription("s", experiments).plan_runs(sweep)]
    assert len(set(folders)) == len(names)
    assert all(folder.resolve().parents[1] == sweep and len(folder.name.encode()) < 255 for folder in folders)


def test_help_imports_nothing_slow():
    code = (
        "import contextlib, sys\nfrom cleanjax.benchmark import launcher, report\n"
        "for module in launcher, report:\n    with contextlib.suppress(SystemExit): module.main(['--help'])\n"
        "print(sorted({'jax', 'numpy', 'scipy', 'matplotlib'} & set(sys.modules)))"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "--num-seeds" in output
    assert output.endswith("[]\n")
