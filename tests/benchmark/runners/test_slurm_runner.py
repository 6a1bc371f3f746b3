import json
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from sweep_support import AWKWARD, PBT_DESCRIPTION, eventually, exit_status, read_lines

from cleanjax.benchmark.launcher import main
from cleanjax.benchmark.runners.slurm import jobs as slurm

pytestmark = [pytest.mark.slurm, pytest.mark.usefixtures("cluster")]

ON_SLURM = ("--runner", "slurm")
PPO = "python -m cleanjax.ppo_impala_atari --platform cpu"


def jobs(workspace):
    return list(slurm.live_jobs(workspace.sweep, workspace.runs()).values())


def warn_of_the_time_limit(job):
    subprocess.run(["scancel", "--batch", "--signal=USR1", job], check=True)


def test_a_failure_is_shown_and_only_it_is_submitted_again(workspace, capsys, monkeypatch):
    monkeypatch.setattr(slurm, "LONGEST_ARRAY", 2)
    assert workspace.launch(*ON_SLURM, "--workers", 2, run_flags="--fail-seed 2") == 1
    assert "the stand-in broke" in capsys.readouterr().out
    assert workspace.statuses() == ["completed", "failed", "completed"]
    assert workspace.launch(*ON_SLURM, run_flags="--fail-seed 2") == 0
    assert workspace.start_counts() == [1, 2, 1]


@pytest.mark.parametrize("tasks", [1, 2])
def test_arguments_arrive_unchanged_under_the_users_template(workspace, tasks):
    Path("my template").write_text(f"#SBATCH --ntasks={tasks}\nexport FROM_TEMPLATE=yes\n")
    flags = ["--num-seeds", 1, "--slurm-sbatch-template", "my template"]
    assert workspace.launch(*ON_SLURM, *flags, run_flags=shlex.join(AWKWARD)) == 0
    [starts] = workspace.starts()
    assert [start["argv"][: len(AWKWARD)] for start in starts] == [AWKWARD] * tasks
    assert starts[0]["env"]["FROM_TEMPLATE"] == "yes"
    assert not Path("pwned").exists()


def test_a_job_that_dies_in_its_template_is_a_failure(workspace, capsys, monkeypatch):
    monkeypatch.setattr(slurm, "QUEUE_SECONDS", 1)
    Path("template").write_text("#!/bin/sh\necho no such module\nexit 1\n")
    assert workspace.launch(*ON_SLURM, "--num-seeds", 1, "--slurm-sbatch-template", "template") == 1
    assert "no such module" in capsys.readouterr().out


def test_what_sbatch_refuses_is_bad_usage(workspace, capsys):
    assert workspace.launch(*ON_SLURM, "--slurm-partition", "nowhere") == 2
    assert "invalid partition" in capsys.readouterr().err


def test_leaving_and_returning_submits_nothing_twice_and_cancel_lets_runs_save(workspace, capsys):
    flags, run_flags = (*ON_SLURM, "--slurm-tasks-per-node", 2), "--wait-for go"
    launcher = workspace.start(*flags, run_flags=run_flags)
    eventually(lambda: workspace.start_counts() == [2, 2, 0])
    launcher.send_signal(signal.SIGINT)
    assert launcher.wait() == 130
    before = jobs(workspace)
    assert workspace.launch(*flags, "--slurm-detach", run_flags=run_flags) == 0
    assert workspace.launch(run_flags=run_flags) == 2
    assert jobs(workspace) == before

    main(["--status", "sweeps/s"])
    assert f"job {before[2]}\n2 running, 1 pending" in capsys.readouterr().out
    main(["--cancel", "sweeps/s"])
    eventually(lambda: not jobs(workspace))
    assert workspace.statuses() == ["interrupted"] * 3
    assert len(list(workspace.sweep.rglob("saved-*"))) == 4


def test_requeueing_one_run_leaves_the_others_alone(workspace):
    launcher = workspace.start(*ON_SLURM, "--num-seeds", 2, run_flags="--wait-for go")
    eventually(lambda: workspace.start_counts() == [1, 1])
    warn_of_the_time_limit(jobs(workspace)[1])
    eventually(lambda: workspace.start_counts() == [1, 2])
    Path("go").touch()
    assert launcher.wait() == 0
    assert [(run.folder / "saved-0").exists() for run in workspace.runs()] == [False, True]


def test_slurm_warns_before_the_time_limit(workspace):
    flags = ["--num-seeds", 1, "--slurm-timeout", 1, "--slurm-max-requeues", 0]
    assert workspace.launch(*ON_SLURM, *flags, run_flags="--wait-for go") == 1
    [run] = workspace.runs()
    assert (run.folder / "saved-0").exists()
    assert "not requeued" in run.log.read_text()


@pytest.mark.parametrize("tasks", [1, 2])
def test_a_plain_scancel_lets_the_run_save(workspace, tasks):
    flags = ["--num-seeds", 1, "--slurm-tasks-per-node", tasks]
    launcher = workspace.start(*ON_SLURM, *flags, run_flags="--wait-for go")
    eventually(lambda: workspace.start_counts() == [tasks])
    subprocess.run(["scancel", *jobs(workspace)], check=True)
    assert launcher.wait() == 1
    assert workspace.statuses() == ["interrupted"]
    assert len(list(workspace.sweep.rglob("saved-*"))) == tasks


def test_success_ends_the_siblings(workspace):
    flags = ["--stop-on-success", "--workers", 2]
    assert workspace.launch(*ON_SLURM, *flags, run_flags="--win-seed 2 --wait-for go") == 0
    assert workspace.statuses() == ["stopped", "target_reached", "stopped"]


def test_pbt(workspace):
    Path("plan.py").write_text(PBT_DESCRIPTION)
    assert workspace.launch(*ON_SLURM, "--run", "plan.py") == 0
    assert workspace.statuses() == ["completed"] * 9
    assert read_lines(workspace.sweep / "lineage.jsonl")[1]["copied_member"] == 2


def test_a_two_task_distributed_run_finishes_with_both_followers(workspace):
    flags = ["--name=s", "--num-seeds=1", "--slurm-tasks-per-node=2", "--followers=eval,record"]
    command = f"{PPO} --distributed --total-timesteps 20000"
    assert exit_status(main, [*ON_SLURM, *flags, "--command", command]) == 0
    [run] = workspace.runs()
    assert json.loads((run.folder / "summary.json").read_text())["status"] == "completed"
    assert run.failed_followers == []
    assert list((run.folder / "videos").iterdir())


def test_a_requeued_trainer_resumes(workspace):
    command = f"{PPO} --total-timesteps 600000"
    flags = [*ON_SLURM, "--name=s", "--num-seeds=1", "--no-report", "--command", command]
    main([*flags, "--slurm-detach"])
    [run] = workspace.runs()
    metrics = run.folder / "metrics.jsonl"
    eventually(lambda: metrics.exists() and read_lines(metrics))
    warn_of_the_time_limit(*jobs(workspace))
    eventually(lambda: workspace.statuses() == ["pending"])
    before = read_lines(metrics)

    assert exit_status(main, flags) == 0
    after = read_lines(metrics)
    steps = [point["global_step"] for point in after]
    assert len(after) > len(before)
    assert after[0] == before[0]
    assert steps == sorted(set(steps))
