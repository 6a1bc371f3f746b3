import json
import os
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from sweep_support import AWKWARD, PBT_DESCRIPTION, eventually, exit_status, read_lines

from cleanjax.benchmark.launcher import main
from cleanjax.benchmark.runners import control
from cleanjax.benchmark.runners.slurm import jobs as slurm
from cleanjax.benchmark.runners.slurm import watch

pytestmark = [pytest.mark.slurm, pytest.mark.usefixtures("cluster")]

ON_SLURM = ("--runner", "slurm")
PPO = "python -m cleanjax.ppo_impala_atari --platform cpu"


def jobs(workspace):
    return [job.id for job in slurm.live_jobs(workspace.sweep, workspace.runs()).values()]


def warn_of_the_time_limit(job):
    subprocess.run(["scancel", "--batch", "--signal=USR1", job], check=True)


@pytest.fixture
def wrap(tmp_path, monkeypatch):
    """Puts a shell script in front of one of SLURM's commands, which it knows as `$real`."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    def wrap(name, body):
        script = f"#!/bin/bash\nreal={shutil.which(name)}\n{body}\n"
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)

    return wrap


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


def test_a_whole_node_starts_the_command_once(workspace):
    flags = ["--num-seeds", 1, "--slurm-partition", "whole", "--slurm-cpus-per-task", 1]
    assert workspace.launch(*ON_SLURM, *flags) == 0
    assert workspace.start_counts() == [1]


def test_a_template_with_a_byte_order_mark_keeps_its_directives(workspace):
    Path("template").write_text("#!/bin/bash\r\n#SBATCH --partition=whole\r\n", encoding="utf-8-sig")
    assert workspace.launch(*ON_SLURM, "--num-seeds", 1, "--slurm-sbatch-template", "template") == 0
    [[start]] = workspace.starts()
    assert start["env"]["SLURM_JOB_PARTITION"] == "whole"


@pytest.mark.parametrize(
    ("newer_release", "binding", "visible"),
    [(False, "", ["0,1", "0,1"]), (True, "", ["0,1", "0,1"]), (False, "--gpu-bind=per_task:1", ["0", "1"])],
)
def test_the_tasks_on_a_node_see_each_others_gpus(workspace, wrap, newer_release, binding, visible):
    if newer_release:
        # The installed release may lack the flag, so this wrapper offers it.
        offer = "[[ $1 == --help ]] && echo --tres-bind && exit"
        wrap(
            "srun", offer + '\nSLURM_GPUS_PER_TASK=1 exec $real "${@/--tres-bind=gres?gpu:none/--gpu-bind=mask_gpu:3}"'
        )
    Path("template").write_text(f"#SBATCH --ntasks=2 --gpus-per-task=1 {binding}\n")
    assert workspace.launch(*ON_SLURM, "--num-seeds", 1, "--slurm-sbatch-template", "template") == 0
    assert sorted(start["env"]["CUDA_VISIBLE_DEVICES"] for start in workspace.starts()[0]) == visible


def test_the_watch_outlasts_a_controller_that_does_not_answer(workspace, cluster):
    launcher = workspace.start(*ON_SLURM, "--num-seeds", 1, run_flags="--wait-for go")
    eventually(lambda: workspace.start_counts() == [1])
    cluster.send_signal(signal.SIGSTOP)
    try:
        Path("go").touch()
        eventually(lambda: "squeue failed" in workspace.output)
    finally:
        cluster.send_signal(signal.SIGCONT)
    assert launcher.wait() == 0
    assert workspace.statuses() == ["completed"]


def test_jobs_are_watched_and_cancelled_on_the_cluster_that_took_them(workspace, wrap):
    """Real clusters need an accounting database, so the wrappers show this one only under the name `far`."""
    wrap("sbatch", 'echo "$($real "$@");far"')
    for name in ("squeue", "scancel"):
        wrap(name, '[[ $* == *--clusters=far* ]] || exit 0\necho CLUSTER: far\nexec $real "${@/--clusters=far/--me}"')
    assert workspace.launch(*ON_SLURM, "--num-seeds", 1, "--slurm-detach", run_flags="--wait-for go") == 0
    eventually(lambda: workspace.start_counts() == [1])
    assert len(jobs(workspace)) == 1
    main(["--cancel", "sweeps/s"])
    assert (workspace.runs()[0].folder / "saved-0").exists()


def test_neither_a_hidden_partition_nor_the_users_filters_hide_a_job(workspace, wrap, monkeypatch):
    # Nothing is hidden from root, so an ordinary user asks.
    wrap("squeue", 'exec setpriv --reuid=nobody --regid=nogroup --clear-groups $real "${@/--me/--user=root}"')
    monkeypatch.setenv("SQUEUE_PARTITION", "tests")
    flags = ["--num-seeds", 1, "--slurm-partition", "hidden", "--slurm-detach"]
    assert workspace.launch(*ON_SLURM, *flags, run_flags="--wait-for go") == 0
    assert len(jobs(workspace)) == 1
    main(["--cancel", "sweeps/s"])


def test_a_job_that_slurm_has_requeued_is_not_asked_about_every_second(workspace, wrap):
    asked = workspace.path.parent / "asked"
    wrap("squeue", f'echo >>{asked}\nexec $real "$@"')
    launcher = workspace.start(*ON_SLURM, "--num-seeds", 1, run_flags="--wait-for go")
    eventually(lambda: workspace.start_counts() == [1])
    [job] = jobs(workspace)
    subprocess.run(["scontrol", "requeuehold", job], check=True)
    eventually(lambda: workspace.statuses() == ["interrupted"])
    asked.write_text("")
    time.sleep(12)
    assert len(asked.read_text()) <= 4
    Path("go").touch()
    subprocess.run(["scontrol", "release", job], check=True)
    assert launcher.wait() == 0
    assert workspace.start_counts() == [2]


@pytest.mark.parametrize("tasks", [1, 2])
def test_cancel_kills_a_run_that_will_not_stop_and_its_children(workspace, tasks):
    flags = ["--num-seeds", 1, "--slurm-tasks-per-node", tasks, "--grace-seconds", 2, "--slurm-detach"]
    assert workspace.launch(*ON_SLURM, *flags, run_flags="--wait-for go --on-signal ignore --child") == 0
    eventually(lambda: workspace.start_counts() == [tasks])
    began = time.monotonic()
    main(["--cancel", "sweeps/s"])
    assert 2 < time.monotonic() - began < 30, "SLURM's own KillWait is 30 s"
    assert not workspace.survivors()
    assert workspace.statuses() == ["interrupted"]


def test_cancel_ends_a_job_that_is_stuck_in_its_template(workspace, monkeypatch):
    monkeypatch.setattr(control, "JOB_KILL_SECONDS", 0)
    Path("template").write_text("sleep 100 &\ntrap '' TERM\ntouch stuck\nwait\nexit 1\n")
    flags = ["--num-seeds", 1, "--slurm-sbatch-template", "template", "--slurm-detach"]
    assert workspace.launch(*ON_SLURM, *flags) == 0
    eventually(Path("stuck").exists)
    main(["--cancel", "sweeps/s", "--grace-seconds", "1"])
    assert not jobs(workspace)
    assert workspace.statuses() == ["interrupted"]


def test_a_job_that_dies_in_its_template_is_a_failure(workspace, capsys, monkeypatch):
    monkeypatch.setattr(watch, "QUEUE_SECONDS", 1)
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
    assert not jobs(workspace)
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
