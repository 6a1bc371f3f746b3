"""The trainer's checks come before the queue. A recording `sbatch` stands in for the cluster."""

import os
from pathlib import Path

import pytest
from sweep_support import COMMAND

from cleanjax.benchmark import Experiment, ParamGrid, RunDescription
from cleanjax.benchmark.runners import preflight

GPU_JOB = ["--runner=slurm", "--slurm-detach", "--slurm-gpus-per-node=4", "--env-ids=Breakout-v5"]
SIX_LEARNERS = "cleanjax impala --distributed --learner-device-ids 1 2 3"


@pytest.fixture
def queued(workspace, monkeypatch):
    Path("sbatch").write_text("#!/bin/sh\ntouch queued\necho 1\n")
    Path("sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", str(workspace.path), prepend=os.pathsep)
    return Path("queued").exists


def test_sizes_that_do_not_divide_among_the_jobs_processes_are_refused_before_the_queue(workspace, queued, capsys):
    Path("template").write_text("#SBATCH --nodes=2")
    job = [*GPU_JOB, "--slurm-sbatch-template=template", "--command", SIX_LEARNERS]
    # One process could divide 204 environments among its three learners and four minibatches.
    assert workspace.launch(*job, "--grid", "num-envs=192,204") == 2
    errors = capsys.readouterr().err.splitlines()
    assert errors and all("num-envs=204" in line for line in errors)
    assert not queued() and workspace.runs() == []

    assert workspace.launch(*job, "--grid", "num-envs=192") == 0
    assert queued()


def test_several_tasks_need_a_distributed_command(workspace, queued, capsys):
    job = [*GPU_JOB, "--slurm-nodes=2", "--command", "cleanjax ppo"]
    assert workspace.launch(*job) == 2
    assert "needs --distributed" in capsys.readouterr().err
    assert workspace.launch(*job, "--no-slurm-check") == 0
    assert queued()


def test_checks_that_run_out_of_time_say_so_and_hold_nothing_back(workspace, queued, capsys, monkeypatch):
    monkeypatch.setattr(preflight, "CHECK_SECONDS", 0)
    assert workspace.launch(*GPU_JOB, "--command", SIX_LEARNERS, "--grid", "gamma=0.9,0.99") == 0
    assert "2 of 2 commands were not checked" in capsys.readouterr().out
    assert queued()


def test_each_distinct_command_of_cleanjax_is_checked_once_and_every_value_early():
    grid = ParamGrid([("a", range(10)), ("b", range(10)), ("seed", range(5))])
    experiments = [Experiment(command, command, grid.generate_params()) for command in ("cleanjax ppo", COMMAND)]
    checked = preflight.distinct_training_runs(RunDescription("s", experiments).plan_runs(Path()))
    assert len(checked) == 100
    assert len({word for run in checked[:19] for word in run.command[2:4]}) == 20
