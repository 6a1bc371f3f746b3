"""The end of a run does not depend on its surroundings."""

import os
import pty
import signal
import subprocess
import sys

import pytest
from support import ENDLESS, STARTED, TINY, Folder, at_update, eventually, exit_status, launch, script, train

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.long
def test_a_slow_close_costs_no_output_and_is_waited_for(here):
    launch("ppo", "--env-id toy_envs:SlowToClose --total-timesteps 1024 --save-model --run-dir run").expect(0)
    assert (here / "run" / "policy.jax").exists()
    assert len(list(here.glob("*.closed"))) >= 16


def unread(flags, output):
    """Starts a run whose output has no reader, from the start or soon after."""
    ours, theirs = pty.openpty() if output == "terminal" else os.pipe()
    command = [sys.executable, script("ppo").__file__, *flags.split(), "--run-dir", "run"]
    STARTED.append(
        process := subprocess.Popen(command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    )
    os.close(theirs)
    if output == "terminal":
        os.read(ours, 1)
    os.close(ours)
    return process


@pytest.mark.long
@pytest.mark.parametrize("output", ["terminal", "pipe"])
def test_nobody_needs_to_read(output):
    process = unread("--env-id toy_envs:Chatty --num-envs 2 --num-steps 4 --total-timesteps 800 --save-model", output)
    assert process.wait(240) == 0
    run = Folder("run")
    assert (run.summary["status"], run.checkpoints[-1].name) == ("completed", "100")
    assert (run.path / "policy.jax").exists()
    assert "Completed" in (run.path / "train.log").read_text()


def test_a_stall_is_noticed_without_a_terminal():
    flags = "--env-id toy_envs:Constant --num-envs 2 --num-steps 4 --env-kwargs fault=hang --stall-timeout 2"
    assert unread(flags, "terminal").wait(240) == 1
    assert Folder("run").summary["status"] == "failed"
    assert "has had no answer" in (Folder("run").path / "train.log").read_text()


@pytest.mark.long
@pytest.mark.parametrize(("ignored", "status", "updates"), [(False, 129, 3), (True, 0, 10)])
def test_a_hangup_saves_like_sigterm_unless_it_is_ignored(ignored, status, updates):
    prelude = at_update(3, "os.kill(os.getpid(), signal.SIGHUP)")
    prelude += f"signal.signal(signal.SIGHUP, signal.{'SIG_IGN' if ignored else 'SIG_DFL'})"
    launch("ppo", f"{TINY} --total-timesteps 640 --run-dir run", prelude).expect(status)
    assert Folder("run").summary["updates"] == updates


@pytest.mark.long
@pytest.mark.parametrize("step", ["ending.write_outputs", "recorder.Recorder.summarise"])
def test_a_kill_after_the_last_checkpoint_is_mended_by_the_same_command(step, here):
    flags = f"{TINY} --total-timesteps 640 --log-frequency 4 --save-model --eval-every 1000"
    prelude = f"""import os
from cleanjax.run import ending
from cleanjax.storage import recorder
{step} = lambda *_: os.kill(os.getpid(), 9)"""
    launch("ppo", flags, prelude).expect(-signal.SIGKILL)
    (run,) = map(Folder, (here / "runs").iterdir())
    arrays = run.arrays
    assert not (run.path / "summary.json").exists()

    script("ppo").main(flags.split())
    assert [run.path] == list((here / "runs").iterdir())
    assert (run.summary["status"], run.column("update")) == ("completed", [1, 4, 8, 10])
    assert run.summary["sps"] > 0
    assert run.summary["eval_return"] == run.points[-1]["eval/mean_return"]
    assert (run.arrays["policy.params.policy_head.kernel"] == arrays["policy.params.policy_head.kernel"]).all()
    assert (run.path / "policy.jax").exists()
    assert len((run.path / "evaluations.jsonl").read_text().splitlines()) == 1


def test_a_run_whose_output_fails_is_not_finished(here, monkeypatch):
    flags = f"{TINY} --total-timesteps 128 --save-model".split()
    with monkeypatch.context() as patch:
        patch.setattr("cleanjax.evaluation.exporting.write_atomically", lambda *_: 1 / 0)
        assert exit_status(script("ppo").main, flags) == 1
    (run,) = map(Folder, (here / "runs").iterdir())
    assert run.summary["status"] == "failed"
    assert script("ppo").main(flags).run_dir == run.path
    assert run.summary["status"] == "completed"


def test_a_signal_during_the_outputs_ends_them(monkeypatch):
    def slow(*_):
        signal.raise_signal(signal.SIGTERM)
        eventually(lambda: False, timeout=5)

    monkeypatch.setattr("cleanjax.run.ending.write_outputs", slow)
    assert exit_status(train, "ppo", f"{TINY} --total-timesteps 128") == 143
    assert (Folder("run").summary["status"], Folder("run").summary["updates"]) == ("interrupted", 2)


def test_the_bar_survives_80_columns():
    ours, theirs = pty.openpty()
    command = [sys.executable, script("ppo").__file__, *f"{TINY} {ENDLESS}".split()]
    environ = os.environ | {"TERM": "xterm", "COLUMNS": "80", "NO_COLOR": ""}
    STARTED.append(subprocess.Popen(command, stdout=theirs, env=environ))
    os.close(theirs)
    shown = b""
    while b" left" not in shown:
        shown += os.read(ours, 4096)
    os.close(ours)
    line = next(line for line in shown.decode(errors="ignore").split("\r") if " left" in line)
    assert line.count("━") >= 10
    assert all(word in line for word in ("/1B", "return", "steps/s"))
