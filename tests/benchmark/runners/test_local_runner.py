import json
import os
import pty
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from sweep_support import AWKWARD, COMMAND, eventually, exit_status, is_running

from cleanjax.benchmark.launcher import main
from cleanjax.benchmark.plan.options import SweepOptions
from cleanjax.benchmark.runners.slots import make_slots
from cleanjax.errors import UsageError


def test_a_failure_is_shown_at_once_and_only_it_runs_again(workspace):
    run_flags = "--fail-seed 2 --wait-for go --wait-from-seed 3"
    launcher = workspace.start(run_flags=run_flags)
    eventually(lambda: "the stand-in broke [/red]" in workspace.output)
    assert launcher.poll() is None
    Path("go").touch()
    assert launcher.wait() == 1
    assert workspace.statuses() == ["completed", "failed", "completed"]

    assert workspace.launch(run_flags=run_flags) == 0
    assert workspace.start_counts() == [1, 2, 1]


def test_retries(workspace):
    assert workspace.launch("--retries", 1, run_flags="--fail-seed 2") == 0
    assert workspace.start_counts() == [1, 2, 1]


def test_retries_run_out(workspace):
    assert exit_status(main, ["--name=s", "--command=false", "--num-seeds=1", "--retries=2"]) == 1
    assert workspace.runs()[0].log.read_text().count("$ false") == 3


def test_a_program_that_cannot_start_is_a_failure(workspace, capsys):
    Path("garbage").write_bytes(b"\0")
    Path("garbage").chmod(0o755)
    assert exit_status(main, ["--command=./garbage"]) == 1
    assert "Exec format error" in capsys.readouterr().out


def test_more_seeds_reuse_the_first(workspace):
    assert workspace.launch("--num-seeds", 1) == workspace.launch("--num-seeds", 2) == 0
    assert workspace.start_counts() == [1, 1]


def test_arguments_arrive_unchanged(workspace):
    flags = ["--env-ids", "../a b/$X", "--num-seeds", 1, "--grid", "note='$(touch pwned)' /.."]
    assert workspace.launch(*flags, run_flags=shlex.join(AWKWARD)) == 0
    [[start]] = workspace.starts()
    assert start["argv"] == [*AWKWARD, "--env-id", "../a b/$X", "--seed", "1", "--note='$(touch pwned)' /.."]
    assert start["env"]["CLEANJAX_RUN_DIR"] == str(workspace.runs()[0].folder)
    assert {path.name for path in Path().iterdir()} == {"sweeps", "train.py"}


def test_an_experiments_variables_reach_its_runs_and_no_file(workspace):
    Path("plan.py").write_text(
        "from cleanjax.benchmark import *\n"
        f"experiments = [Experiment('a', {COMMAND!r}, [{{'seed': 1}}], {{'TOKEN': 'hush'}}),"
        f" Experiment('b', {COMMAND!r}, [{{'seed': 2}}])]\n"
        "RUN_DESCRIPTION = RunDescription('s', experiments)"
    )
    assert workspace.launch("--run", "plan.py") == 0
    assert [start["env"].get("TOKEN") for [start] in workspace.starts()] == ["hush", None]
    holders = {path.name for path in workspace.sweep.rglob("*.*") if "hush" in path.read_text()}
    assert holders == {"starts.jsonl"}


def test_git_tags_join_the_users_own(workspace, monkeypatch):
    monkeypatch.setenv("WANDB_TAGS", "mine")
    for command in ("init -q", "-c user.name=a -c user.email=a@b commit -qm a --allow-empty", "tag v1.0"):
        subprocess.run(["git", *command.split()], check=True)
    workspace.launch("--num-seeds", 1)
    workspace.launch("--num-seeds", 2, "--auto-tag", False)
    assert [start["env"]["WANDB_TAGS"] for [start] in workspace.starts()] == ["mine,v1.0", "mine"]


def test_runs_are_packed_on_the_visible_gpus_and_share_the_cores(workspace, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    launcher = workspace.start("--num-seeds", 5, "--experiments-per-gpu", 2, run_flags="--wait-for go")
    eventually(lambda: workspace.start_counts() == [1, 1, 1, 1, 0])
    starts = [start for [start] in workspace.starts()[:4]]
    Path("go").touch()
    assert launcher.wait() == 0
    assert [start["env"]["CUDA_VISIBLE_DEVICES"] for start in starts] == ["5", "7", "5", "7"]
    assert starts[0]["env"]["XLA_PYTHON_CLIENT_MEM_FRACTION"] == "0.4"
    if hasattr(os, "sched_getaffinity"):
        shares = [core for start in starts for core in start["cores"]]
        assert set(shares) == os.sched_getaffinity(0)
        assert len(shares) == max(4, len(set(shares)))


def test_the_users_memory_fraction_and_gpus_are_kept(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    assert make_slots(SweepOptions(experiments_per_gpu=2), runs=2)[1].env_vars == {"CUDA_VISIBLE_DEVICES": "3"}
    with pytest.raises(UsageError, match="CUDA_VISIBLE_DEVICES has 1"):
        make_slots(SweepOptions(experiments_per_gpu=2, num_gpus=2), runs=2)


def test_starts_are_staggered(workspace):
    workspace.start("--workers", 2, "--pause-between", 1000)
    eventually(lambda: workspace.statuses()[:1] == ["completed"])
    assert workspace.start_counts() == [1, 0, 0]


def test_the_first_to_reach_its_target_ends_its_siblings(workspace):
    flags = ["--workers", 2, "--stop-on-success"]
    for _ in range(2):
        assert workspace.launch(*flags, run_flags="--win-seed 2 --wait-for go") == 0
        assert workspace.statuses() == ["stopped", "target_reached", "stopped"]
    assert workspace.start_counts()[1:] == [1, 0]
    assert not workspace.survivors()


def test_success_on_one_environment_does_not_end_another(workspace):
    assert workspace.launch("--env-ids", "A,B", "--stop-on-success", run_flags="--win-seed 1") == 0
    assert workspace.statuses() == ["target_reached"] * 2 + ["stopped"] * 4


@pytest.mark.parametrize(
    ("signum", "on_signal"),
    [(signal.SIGINT, "save"), (signal.SIGTERM, "save-and-exit-0"), (signal.SIGHUP, "save")],
)
def test_a_signal_lets_every_run_save_and_the_same_command_resumes(workspace, signum, on_signal):
    run_flags = f"--wait-for go --on-signal {on_signal}"
    launcher = workspace.start("--workers", 2, run_flags=run_flags)
    eventually(lambda: workspace.start_counts() == [1, 1, 0])
    launcher.send_signal(signum)
    assert launcher.wait() == 128 + signum
    assert workspace.statuses() == ["interrupted", "interrupted", "pending"]
    assert len(list(workspace.sweep.rglob("saved-*"))) == 2
    assert not workspace.survivors()

    Path("go").touch()
    assert workspace.launch(run_flags=run_flags) == 0
    assert workspace.start_counts() == [2, 2, 1]


def test_a_run_under_a_wrapper_script_saves_too(workspace):
    Path("wrap.sh").write_text(f'{shlex.quote(sys.executable)} train.py "$@"\nexit $?\n')
    Path("plan.py").write_text(
        "from cleanjax.benchmark import *\n"
        "RUN_DESCRIPTION = RunDescription('s', [Experiment('e', 'sh wrap.sh --wait-for go')])"
    )
    launcher = workspace.start("--run", "plan")
    eventually(lambda: workspace.start_counts() == [1])
    launcher.terminate()
    launcher.wait()
    assert (workspace.runs()[0].folder / "saved-0").exists()


@pytest.mark.parametrize("impatient", [True, False])
def test_a_run_that_will_not_stop_is_killed_with_its_children(workspace, impatient):
    flags = ["--num-seeds", 1, "--grace-seconds", 1000 if impatient else 1]
    launcher = workspace.start(*flags, run_flags="--wait-for go --on-signal ignore --child")
    eventually(lambda: workspace.start_counts() == [1])
    launcher.send_signal(signal.SIGINT)
    if impatient:
        eventually(lambda: "Ctrl-C again" in workspace.output)
        launcher.send_signal(signal.SIGINT)
    assert launcher.wait() == 130
    eventually(lambda: not workspace.survivors(), patience=30)


@pytest.mark.parametrize(("launch_flags", "cancel_flags"), [(["--grace-seconds=1"], []), ([], ["--grace-seconds=1"])])
def test_cancel_kills_a_run_that_will_not_stop_and_its_children(workspace, launch_flags, cancel_flags):
    launcher = workspace.start("--num-seeds", 1, *launch_flags, run_flags="--wait-for go --on-signal ignore --child")
    eventually(lambda: workspace.start_counts() == [1] and workspace.statuses() == ["running"])
    launcher.kill()
    launcher.wait()
    assert len(workspace.survivors()) == 2

    began = time.monotonic()
    main(["--cancel", "sweeps/s", *cancel_flags])
    assert 1 < time.monotonic() - began < 60
    assert not workspace.survivors()
    assert workspace.statuses() == ["interrupted"]


def test_cancel_ends_the_followers_too(workspace):
    launcher = workspace.start("--num-seeds", 1, "--followers", "eval", run_flags="--wait-for go", env=waiting_nice())
    eventually(lambda: workspace.start_counts() == [1])
    (workspace.runs()[0].folder / "config.json").write_text("{}")
    eventually(lambda: workspace.runs()[0].follower_processes)
    [[follower, _]] = workspace.runs()[0].follower_processes
    launcher.kill()
    launcher.wait()
    assert is_running(follower)
    main(["--cancel", "sweeps/s"])
    assert not is_running(follower)


def waiting_nice():
    """Followers start under `nice`, so this stands in for one that waits for a checkpoint."""
    Path("nice").write_text("#!/bin/sh\nexec sleep 100\n")
    Path("nice").chmod(0o755)
    return os.environ | {"PATH": f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}"}


@pytest.mark.parametrize(("open_output", "fails"), [(pty.openpty, False), (os.pipe, False), (os.pipe, True)])
def test_a_dead_terminal_or_a_closed_pipe_changes_no_outcome(workspace, monkeypatch, open_output, fails):
    monkeypatch.setenv("TERM", "xterm")
    reader, writer = open_output()
    run_flags = "--wait-for go" + " --fail-seed 2" * fails
    launcher = workspace.start("--report", str(not fails), run_flags=run_flags, stdout=writer, stderr=writer)
    eventually(lambda: workspace.start_counts() == [1, 0, 0])
    os.close(writer)
    os.close(reader)
    Path("go").touch()
    assert launcher.wait() == int(fails)
    assert workspace.statuses() == ["completed", "failed" if fails else "completed", "completed"]
    assert (workspace.sweep / "report" / "report.md").exists() != fails


def test_no_run_is_started_twice_at_once(workspace, capsys):
    arguments = {"run_flags": "--wait-for go"}
    launcher = workspace.start(**arguments)
    eventually(lambda: workspace.start_counts() == [1, 0, 0] and workspace.statuses()[0] == "running")
    assert workspace.launch(**arguments) == 2
    assert "another launcher" in capsys.readouterr().err

    launcher.kill()
    launcher.wait()
    assert workspace.launch(**arguments) == 2
    assert "--cancel sweeps/s" in capsys.readouterr().err
    main(["--cancel", "sweeps/s"])
    assert not workspace.survivors()
    assert (workspace.runs()[0].folder / "saved-0").exists()
    main(["--status", "sweeps/s"])
    assert "1 interrupted, 2 pending" in capsys.readouterr().out

    Path("go").touch()
    assert workspace.launch(**arguments) == 0


@pytest.mark.parametrize("edited", ["train.py", "helpers/loss.py"])
def test_changed_code_is_never_passed_off_as_current(workspace, capsys, edited):
    Path("helpers").mkdir()
    Path("helpers/__init__.py").write_text("from . import loss")
    Path("helpers/loss.py").touch()
    Path("train.py").write_text(Path("train.py").read_text() + "import helpers\n")
    unnamed = ["--command", COMMAND, "--num-seeds=1", "--no-report", "--train-dir=unnamed"]
    main(unnamed)
    assert workspace.launch("--num-seeds", 1) == 0

    Path(edited).write_text(Path(edited).read_text() + "edited = True\n")
    main(unnamed)
    assert len(list(Path("unnamed").rglob("starts.jsonl"))) == 2
    assert workspace.launch("--num-seeds", 2) == 2
    assert "the code has changed" in capsys.readouterr().err
    assert workspace.launch("--num-seeds", 2, "--allow-changed-code") == 0
    assert workspace.start_counts() == [1, 1]
    assert len({run.code_hash for run in workspace.runs()}) == 2


def test_a_script_that_never_ran_can_be_mended(workspace):
    working = Path("train.py").read_text()
    Path("train.py").write_text("def (")
    assert workspace.launch("--num-seeds", 1) == 1
    Path("train.py").write_text(working)
    assert workspace.launch("--num-seeds", 1) == 0


def test_each_smoke_test_has_a_fresh_folder(workspace):
    for _ in range(2):
        main(["--command", COMMAND, "--num-seeds=1", "--no-report", "--smoke-test"])
    starts = [json.loads(path.read_text()) for path in Path("sweeps").rglob("starts.jsonl")]
    assert [start["argv"][0] for start in starts] == ["--smoke-test"] * 2


def test_a_terminal_gets_a_table_sorted_by_return(workspace, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    workspace.start("--num-seeds", 1, "--grid", "score=5,70,-3", stdout=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # Linux ends a terminal's output with an error.
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    table = shown.decode().rpartition("status")[2]
    assert all(column in table for column in ("updates", "time", "steps", "episodes", "return"))
    assert table.index("score=70") < table.index("score=5") < table.index("score=-3")
