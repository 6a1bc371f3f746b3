"""An error in any thread or process, a NaN or a stall ends the run with its cause."""

import re
import time

import numpy as np
import pytest
from support import ENDLESS, TINY, Folder, at_update, eventually, exit_status, launch, running, train

from cleanjax import ppo_impala_atari
from cleanjax.actors import host_collector

pytestmark = pytest.mark.usefixtures("here")
FAULTY = "--env-id toy_envs:Constant --num-envs 2 --num-steps 4 --env-kwargs fault_at=20"


def assert_no_process_is_left(here):
    pids = [int(path.stem) for path in here.glob("*.pid")]
    assert pids
    eventually(lambda: not any(map(running, pids)), timeout=10)


@pytest.mark.parametrize("workers", [0, 2])
def test_an_environments_error_comes_with_its_traceback(workers, capsys, here):
    assert exit_status(train, "impala", f"{FAULTY} fault=raise --env-workers {workers}") == 1
    errors = capsys.readouterr().err
    assert "toy_envs.py" in errors
    assert errors.count("ZeroDivisionError: the simulator broke") == 1
    assert Folder("run").summary["status"] == "failed"
    if workers:
        assert_no_process_is_left(here)


def test_a_worker_that_dies_is_noticed(capsys):
    assert exit_status(train, "impala", f"{FAULTY} fault=die --env-workers 1") == 1
    assert "worker ended with status 7" in capsys.readouterr().err


def test_an_error_in_the_learner_saves_the_update_before():
    output = launch("ppo", f"{TINY} --run-dir run", at_update(3, "raise KeyError('my loss')")).expect(1)
    assert "KeyError: 'my loss'" in output
    assert [path.name for path in Folder("run").checkpoints] == ["2"]


def test_an_array_that_cannot_be_allocated_is_named_with_the_flags_to_change(capsys):
    assert exit_status(train, "ppo", f"{TINY} --hiddens 1e7 1e7 --weight-init lecun") == 1
    errors = capsys.readouterr().err
    assert "Out of memory allocating 4" in errors
    assert "--gradient-accumulation-steps" in errors
    assert "Traceback" not in errors


def test_an_actors_error_ends_a_learner_that_cannot_look_up(here):
    output = launch("impala", f"{FAULTY} fault=raise fault_at=10", at_update(2, "time.sleep(1000)")).expect(1)
    assert "the simulator broke" in output


@pytest.mark.long
@pytest.mark.parametrize("workers", [0, 1])
def test_an_environment_that_never_returns_is_a_stall(workers, here):
    output = launch("impala", f"{FAULTY} fault=hang --stall-timeout 4 --env-workers {workers} --run-dir run").expect(1)
    assert "error: actor 0 (environments 0 to 1) has had no answer" in output
    assert "collector.py" in output
    assert Folder("run").summary["status"] == "failed"
    assert_no_process_is_left(here)


def test_neither_a_long_compile_nor_a_slow_update_is_a_stall(monkeypatch):
    def slowly(function):
        waits = [1.5]
        return lambda *args: (time.sleep(waits.pop() if waits else 0), function(*args))[1]

    monkeypatch.setattr(ppo_impala_atari, "loss", slowly(ppo_impala_atari.loss))
    monkeypatch.setattr(host_collector, "act", slowly(host_collector.act))
    assert train("ppo", f"{TINY} --total-timesteps 256 --stall-timeout 1").summary["status"] == "completed"


@pytest.mark.parametrize("quantity", ["reward", "observation"])
def test_a_nan_is_named_and_never_saved(quantity, capsys):
    assert exit_status(train, "impala", f"{FAULTY} fault={quantity}") == 1
    assert capsys.readouterr().err == f"error: environment 0 gave a NaN or infinite {quantity}\n"
    run = Folder("run")
    assert run.summary["updates"] in (3, 4, 5)
    assert all(np.isfinite(array).all() for array in run.arrays.values())


def test_a_loss_that_overflows_is_named(capsys):
    assert exit_status(train, "impala", f"{FAULTY} reward=1e30 --no-normalize-reward") == 1
    assert re.search(r"value_loss[\w, ]*: NaN or infinite in update 1", capsys.readouterr().err)
    assert not Folder("run").checkpoints


def test_a_folder_in_use_is_refused_and_a_full_disk_costs_no_checkpoint(capsys, here):
    flags, run = f"{TINY} {ENDLESS} --log-frequency 1e6 --checkpoint-every-seconds 0.1", Folder("run")
    filling = """
import os, resource
from cleanjax.storage import checkpoints
def save(*args, save=checkpoints.save):
    if os.path.exists("full"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (16_000, 16_000))
    save(*args)
checkpoints.save = save
"""
    first = launch("ppo", f"{flags} --run-dir run", filling)
    first.until(lambda: run.checkpoints)
    assert exit_status(train, "ppo", flags) == 2
    assert "in use by another process" in capsys.readouterr().err
    assert first.poll() is None

    (here / "full").touch()
    output = first.expect(1)
    assert "could not write" in output
    assert "File too large" in output
    assert run.arrays
    assert not list(run.path.glob("checkpoints/tmp*"))
