"""Two real processes on loopback, with no folder in common."""

import re
import shutil
import signal
from pathlib import Path

import psutil
import pytest
from support import ALGORITHMS, ENDLESS, TINY, Folder, at_update, largest_difference, pair, train

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.long
@pytest.mark.parametrize(
    ("algorithm", "layout"), list(zip(ALGORITHMS, ["", "--learner-device-ids 2 1", ""], strict=True))
)
def test_two_processes_give_one_processs_result(algorithm, layout, here):
    flags = f"{TINY} --total-timesteps 320"
    outputs = [process.expect(0) for process in pair(algorithm, f"{flags} {layout}")]
    alone, together = train(algorithm, flags), Folder("host0")
    assert largest_difference(alone, together) < 1e-4
    assert together.summary["episodic_return"] == alone.summary["episodic_return"]
    assert "Completed" not in outputs[1]
    assert not (here / "host1").exists()


@pytest.mark.long
def test_a_signal_to_one_stops_both_and_both_resume_from_process_zero():
    flags, run = f"{TINY} --total-timesteps 640", Folder("host0")
    for process in pair("ppo", flags, (None, at_update(5, "os.kill(os.getpid(), signal.SIGTERM)"))):
        process.expect(143)
    assert run.summary["updates"] == 5
    shutil.copytree("host0", "alone")

    # Process 0 goes on long after the other has left, as it does to score or upload.
    late = """
import pathlib, time, cleanjax.run.ending as ending
def late(*args, write=ending.write_outputs):
    while not pathlib.Path("left").exists():
        time.sleep(0.1)
    write(*args)
ending.write_outputs = late
"""
    first, second = pair("ppo", f"{flags} --save-model", (late, None))
    second.expect(0)
    Path("left").touch()
    assert "Mean return" in first.expect(0)
    assert run.column("update") == list(range(1, 11))
    assert largest_difference(run, train("ppo", flags, "alone")) < 1e-4


def test_different_settings_are_refused_before_training(here):
    first, second = pair("ppo", TINY, second="--gamma 0.9")
    assert "process 1 has other settings or code" in first.expect(2)
    assert "--gamma is 0.995 there and 0.9 here" in second.expect(2)
    assert not list(here.iterdir())


@pytest.mark.long
@pytest.mark.parametrize(
    ("victim", "fault", "message"),
    [
        (1, "os.kill(os.getpid(), signal.SIGKILL)", "another process of this run"),
        (1, "time.sleep(1000)", "a process of this run is stuck|another process of this run"),
        (0, "raise KeyError('my loss')", "another process of this run|coordinat"),
        pytest.param(0, "os.kill(os.getpid(), signal.SIGKILL)", "another process|coordinat", marks=pytest.mark.slow),
    ],
)
def test_a_peer_that_dies_hangs_or_raises_ends_the_other(victim, fault, message):
    preludes = [at_update(4, fault) if index == victim else None for index in range(2)]
    processes = pair("impala", f"{TINY} {ENDLESS} --stall-timeout 5", preludes)
    assert all(process.wait(120) != 0 for process in processes)
    assert re.search(message, processes[1 - victim].output), processes[1 - victim].output
    if "SIGKILL" not in fault or victim:
        assert [path.name for path in Folder("host0").checkpoints] == ["3"]


@pytest.mark.long
def test_the_coordinator_listens_on_loopback_only():
    processes = pair("ppo", f"{TINY} {ENDLESS}")
    processes[0].until(lambda: Folder("host0").points)
    port = int(Folder("host0").config["settings"]["coordinator_address"].split(":")[1])
    listening = [s.laddr for s in psutil.Process(processes[0].pid).net_connections() if s.status == psutil.CONN_LISTEN]
    assert {address.ip.removeprefix("::ffff:") for address in listening if address.port == port} == {"127.0.0.1"}
    processes[0].send_signal(signal.SIGINT)
    for process in processes:
        process.expect(130)


@pytest.mark.long
def test_evaluations_decide_the_target_on_every_host():
    flags = f"{TINY} {ENDLESS} --eval-every 128 --eval-episodes 2 --target-return 1"
    for process in pair("ppo", flags):
        process.expect(0)
    run = Folder("host0")
    assert (run.summary["status"], run.summary["updates"]) == ("target_reached", 2)
    assert run.points[-1]["eval/mean_return"] == run.summary["eval_return"] > 1
