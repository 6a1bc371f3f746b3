"""Worker processes end when they should, and only then."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import everyday
import psutil
import pytest
from support import planned

from cleanjax.envs import workers
from cleanjax.envs.catalogue import describe, open_envs
from cleanjax.errors import RunError

pytestmark = pytest.mark.usefixtures("here")

TRAINER = """
import everyday
from cleanjax.envs.catalogue import describe
everyday.play(describe(everyday.Simulator, {{"folder": ".", **{}}}), 1, workers=2)
"""


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def started(here):
    """Waits for so many processes of the simulators. Ends any that a failed test leaves."""
    found = []

    def processes(count):
        wait_for(lambda: len(list(here.glob("*.pid"))) == count)
        found.extend(psutil.Process(int(path.stem)) for path in here.glob("*.pid"))
        return found

    yield processes
    for process in filter(alive, found):
        process.kill()


def stepping(folder, seeds=(1, 2), **kwargs):
    spec = describe(everyday.Simulator, {"folder": folder, **kwargs})
    batch = open_envs(spec, seeds, workers=2)
    batch.send(everyday.act(spec, batch.recv()))
    return batch


def test_stuck_workers_and_their_children_end_with_a_killed_trainer(started):
    with subprocess.Popen([sys.executable, "-c", TRAINER.format({"stuck": True, "children": True})]) as trainer:
        try:
            started(6)
            family = psutil.Process(trainer.pid).children(recursive=True)
        finally:
            trainer.kill()
    wait_for(lambda: not any(map(alive, family)), seconds=10)


def test_abort_ends_its_own_workers_at_once_and_no_others(here, started):
    with closing(open_envs(describe(everyday.Signal), [1], workers=1)) as other, ThreadPoolExecutor(1) as thread:
        batch = stepping(here, stuck=True, children=True)
        waiting, processes = thread.submit(batch.recv), started(6)
        batch.abort()
        with pytest.raises(RunError, match="ended with status -9"):
            waiting.result(5)
        wait_for(lambda: not any(map(alive, processes)), seconds=5)
        batch.close()
        assert other.recv().live.all()


def test_a_slow_close_finishes_even_with_a_large_answer_unread(here, monkeypatch):
    monkeypatch.setattr(workers, "STEP_SECONDS", 2)
    before = set(psutil.Process().children(recursive=True))
    batch = stepping(here, seeds=range(4), close_seconds=1.25, width=200_000)
    ours = set(psutil.Process().children(recursive=True)) - before
    batch.close()
    assert len(list(here.glob("*.closed"))) == 4
    assert ours and not any(process.is_running() for process in ours)


def test_close_does_not_wait_long_for_a_stuck_step(here, started, monkeypatch):
    monkeypatch.setattr(workers, "STEP_SECONDS", 0.2)
    batch, processes, since = stepping(here, stuck=True), started(2), time.monotonic()
    batch.close()
    assert time.monotonic() - since < 10 and not any(map(alive, processes))


def test_workers_outlive_the_signals_that_a_whole_job_gets(here, started):
    with closing(stepping(here)) as batch:
        step = batch.recv()
        for process in started(2):
            for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
                os.killpg(process.pid, number)
        batch.send([step.live.astype(int)])
        assert batch.recv().live.all()


def test_workers_print_into_a_closed_pipe_unharmed(here):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-c", TRAINER.format({})], stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert (done.returncode, done.stderr, len(list(here.glob("*.closed")))) == (0, b"", 2)


@pytest.mark.parametrize(
    ("flags", "threads", "workers_of_each"),
    [
        ("--env-workers 16", 4, 4),
        ("--env-workers 6", 2, 3),
        ("--env-workers 8 --num-envs 9 --num-minibatches 1", 1, 8),
        ("--env-workers 2", 1, 2),
        ("--env-workers 8 --num-actor-threads 1", 1, 8),
        ("--env-workers 8 --async-batch-size 16", 1, 8),
        ("--env-workers 8 --env-id CartPole-v1", 1, 8),
    ],
)
def test_many_workers_are_divided_among_threads(flags, threads, workers_of_each):
    args = planned("ppo", f"--env-id toy_envs:Constant {flags}").args
    assert (args.num_actor_threads, args.env_workers) == (threads, workers_of_each)
