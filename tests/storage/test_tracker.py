"""The real wandb, offline. What a dashboard would show is read from its records."""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import pytest
from support import ENDLESS, TINY, Folder, launch

from cleanjax.errors import UsageError
from cleanjax.storage import tracker

OPEN = """
from pathlib import Path
from cleanjax.storage.tracker import Tracker
tracker = Tracker(project="p", entity=None, run_id="id", name="n", folder=Path(), config={}, warn=print)
"""


def opened(folder, warn=pytest.fail, run_id="id"):
    config = {"sizes": (1, 2), "folder": folder}
    return tracker.Tracker(project="p", entity=None, run_id=run_id, name="n", folder=folder, config=config, warn=warn)


def records(path):
    """A .wandb file is a LevelDB log: a header, then records in pieces that never cross a block's end."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, record, block = path.read_bytes(), 7, b"", 32768
    while position + 7 <= len(content):
        _, size, kind = struct.unpack_from("<IHB", content, position)
        record += content[position + 7 : position + 7 + size]
        position += 7 + size
        if position <= len(content) and kind in (1, 4):
            yield Record.FromString(record)
            record = b""
        if (left := -position % block) < 7:
            position += left


def dashboard(folder, run_id="id", metric="score"):
    """The (global_step, metric) of each row that wandb keeps, the charts' x-axis, and the last exit code."""
    rows, axis, exit_code, newest = [], None, None, -1
    for path in sorted(folder.glob(f"wandb/offline-run-*/run-{run_id}.wandb"), key=lambda path: path.stat().st_mtime):
        for record in records(path):
            if record.HasField("history") and record.history.step.num > newest:
                row = {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
                rows.append((row["global_step"], row[metric]))
                newest = record.history.step.num
            elif record.HasField("metric") and record.metric.glob_name == "*":
                axis = record.metric.step_metric
            elif record.HasField("exit"):
                exit_code = record.exit.exit_code
    return rows, axis, exit_code


def all_ended(processes):
    deadline = time.monotonic() + 20
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.02)
    return True


@contextmanager
def trainer(folder, code):
    """Yields it, and the processes that it has started, once it has printed a line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, "-uc", OPEN + code], cwd=folder, text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield process, psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()


def test_two_open_at_once_keep_late_and_repeated_points_and_leave_the_caller_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_SERVICE", "the caller's own")
    environ = dict(os.environ)
    first, second = opened(tmp_path), opened(tmp_path, run_id="other")
    points = [(64, 1.0), (128, 2.0), (64, 3.0), (128, 4.0), (192, 5.0)]
    for step, score in points:
        first.log({"global_step": step, "score": np.float32(score)})
    second.log({"global_step": 8, "score": 9})
    first.close(failed=False)
    second.close(failed=True)
    first.log({"global_step": 999, "score": 0})
    assert dashboard(tmp_path) == (points, "global_step", 0)
    assert dashboard(tmp_path, "other") == ([(8, 9)], "global_step", 1)
    assert dict(os.environ) == environ


@pytest.mark.parametrize(
    ("victims", "number", "more"),
    [("all", signal.SIGTERM, 0), ("all", signal.SIGTERM, 2), ("wandb's service", signal.SIGKILL, 2)],
)
def test_a_signal_to_the_job_loses_no_point_and_keeps_the_exit_status(tmp_path, victims, number, more):
    code = f"""
import signal, sys
signal.signal(signal.SIGTERM, lambda *_: None)
tracker.log({{"global_step": 1, "score": 1}})
print("ready")
input()
for step in range(2, 2 + {more}):
    tracker.log({{"global_step": step, "score": step}})
tracker.close(failed=False)
assert "wandb" not in sys.modules
sys.exit(143)
"""
    with trainer(tmp_path, code) as (process, children):
        signalled = [process, *children] if victims == "all" else children[1:]
        assert signalled
        for each in signalled:
            each.send_signal(number)
        output, _ = process.communicate("\n", timeout=60)
    assert (process.returncode, output) == (143, "")
    assert dashboard(tmp_path) == ([(step, step) for step in range(1, 2 + more)], "global_step", 0)
    assert all_ended(children)


@pytest.mark.usefixtures("here")
def test_a_tracked_run_whose_job_is_cancelled_exits_143_with_every_point_on_the_dashboard():
    process, run = launch("ppo", f"{TINY} {ENDLESS} --log-frequency 20 --track --run-dir run"), Folder("run")
    process.until(lambda: len(run.points) >= 2)
    job = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    for member in job:
        with suppress(psutil.NoSuchProcess):
            member.terminate()
    assert "Traceback" not in process.expect(143)
    rows, _, exit_code = dashboard(run.path, run.config["tracker_id"], "update")
    assert (rows, exit_code) == (list(zip(run.column("global_step"), run.column("update"), strict=True)), 0)
    assert all_ended(job)


def test_a_trainer_that_is_killed_leaves_a_failed_run_and_no_process(tmp_path):
    with trainer(tmp_path, 'print("ready"); input()') as (process, children):
        process.kill()
    assert children and all_ended(children)
    assert dashboard(tmp_path)[2] == 1


def test_a_resumed_run_keeps_steps_that_it_repeats(tmp_path, monkeypatch):
    """Offline, wandb cannot say where a run got to, so a stand-in for its process does."""
    code = """
import sys
input()
print('{"next_step": 129, "url": "page"}', flush=True)
with open(sys.argv[1], "w") as file:
    file.writelines(input() + "\\n" for _ in range(4))
"""
    monkeypatch.setattr(tracker, "COMMAND", (sys.executable, "-c", code, tmp_path / "lines"))
    resumed = opened(tmp_path)
    for step in (64, 128, 192):
        resumed.log({"global_step": step})
    resumed.close(failed=False)
    lines = [json.loads(line) for line in (tmp_path / "lines").read_text().splitlines()[:3]]
    assert [(line["step"], line["point"]["global_step"]) for line in lines] == [(129, 64), (130, 128), (192, 192)]
    assert resumed.url == "page"


def test_a_stuck_wandb_holds_up_neither_training_nor_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(tracker, "CLOSE_SECONDS", 0.5)
    warnings, before = [], set(psutil.Process().children(recursive=True))
    stuck = opened(tmp_path, warnings.append)
    children = set(psutil.Process().children(recursive=True)) - before
    for child in children:
        child.suspend()
    started = time.monotonic()
    for step in range(5000):
        stuck.log({"global_step": step, "score": 0})
    stuck.close(failed=False)
    assert time.monotonic() - started < 10
    assert len(warnings) == 1 and "did not finish" in warnings[0]
    assert children and all_ended(children)


def test_a_wandb_that_keeps_dying_is_one_warning(tmp_path, monkeypatch):
    code = """input(); print('{"next_step": 0, "url": null}', flush=True); exit(1)"""
    monkeypatch.setattr(tracker, "COMMAND", (sys.executable, "-c", code))
    warnings = []
    dying = opened(tmp_path, warnings.append)
    dying.log({"global_step": 1})
    dying.close(failed=False)
    assert len(warnings) == 1 and "keeps ending" in warnings[0]


def test_no_login_is_refused_at_once(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        with pytest.raises(UsageError, match=r"--track.*API key.*WANDB_MODE=offline"):
            opened(tmp_path)


def test_a_wandb_that_never_answers_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tracker, "COMMAND", (sys.executable, "-c", "input(); input()"))
    monkeypatch.setattr(tracker, "START_SECONDS", 0.3)
    with pytest.raises(UsageError, match="no answer"):
        opened(tmp_path)
