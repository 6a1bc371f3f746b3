"""Stop a run in any way, give the same command again, and it goes on."""

import json
import random
import shutil
import signal
import time

import numpy as np
import pytest
from support import TINY, Folder, at_update, exit_status, launch, script, train

from cleanjax.rl.arrays import named_arrays
from cleanjax.storage import checkpoints
from cleanjax.storage.progress import Progress, Rank, Snapshot
from cleanjax.training import Learner

pytestmark = pytest.mark.usefixtures("here")
TEN_UPDATES = f"{TINY} --total-timesteps 640 --learning-rate 1e-3"


@pytest.mark.long
@pytest.mark.parametrize(("algorithm", "number"), [("ppo", signal.SIGTERM), ("appo", signal.SIGINT)])
def test_after_a_signal_the_same_command_goes_on_in_another_layout(algorithm, number, here):
    launch(algorithm, TEN_UPDATES, at_update(5, f"os.kill(os.getpid(), {int(number)})")).expect(128 + number)
    (run,) = map(Folder, (here / "runs").iterdir())
    before, tracker = run.summary, run.config["tracker_id"]
    assert (before["status"], before["updates"]) == ("interrupted", 5)

    script(algorithm).main(f"{TEN_UPDATES} --learner-device-ids 0 1 --num-actor-threads 2".split())
    assert run.column("update") == list(range(1, 11))
    assert run.points[5]["charts/learning_rate"] == pytest.approx(5e-4)
    assert run.points[5]["charts/episodes"] >= before["episodes"] > 0
    assert run.column("wall_seconds") == sorted(run.column("wall_seconds"))
    assert (run.summary["status"], run.config["tracker_id"]) == ("completed", tracker)


def test_resuming_restores_the_whole_state(monkeypatch):
    flags = f"{TINY} --adaptive-lr-kl 0.01 --kl-penalty --normalize-reward"
    saved = train("appo", f"{flags} --total-timesteps 192").arrays
    assert saved["extras.kl_coef"] != 1 != saved["extras.rate_scale"]

    normalise, states = Learner.normalise, []
    monkeypatch.setattr(Learner, "normalise", lambda *args: states.append(args[1]) or normalise(*args))
    train("appo", f"{flags} --total-timesteps 256")
    np.testing.assert_equal(named_arrays(states[0]), saved)


def survives_kills(kills):
    flags = f"{TINY} --checkpoint-every-seconds 0.01 --run-dir run"
    run, rng, during_a_save = Folder("run"), random.Random(0), 0
    for kill in range(kills):
        process, before = launch("impala", f"{flags} --total-timesteps 1e9"), run.checkpoints
        if kill % 5 != 4:
            process.until(lambda before=before: run.checkpoints != before)
        time.sleep(rng.uniform(0, 4 if kill % 5 == 4 else 0.2))
        process.kill()
        assert "damaged" not in process.expect(-signal.SIGKILL)
        during_a_save += any(run.path.glob("checkpoints/tmp-*"))
    updates = int(run.checkpoints[-1].name) + 20
    assert "damaged" not in launch("impala", f"{flags} --total-timesteps {64 * updates}").expect(0)
    assert run.column("update") == list(range(1, updates + 1))
    assert not list(run.path.glob("checkpoints/tmp-*"))
    return during_a_save


@pytest.mark.long
def test_a_run_survives_being_killed():
    survives_kills(2)


@pytest.mark.slow
def test_a_run_survives_fifty_kills():
    during_a_save = survives_kills(50)
    print(f"{during_a_save} of 50 kills came during a save")
    assert during_a_save


def cut_short(checkpoint):
    largest = max((path for path in checkpoint.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])


def test_a_damaged_checkpoint_gives_way_to_the_one_before_and_never_to_a_fresh_start(capsys):
    for steps in (128, 256):
        run = train("ppo", f"{TINY} --total-timesteps {steps}")
    cut_short(run.checkpoints[-1])
    train("ppo", f"{TINY} --total-timesteps 256")
    assert "is damaged" in (output := capsys.readouterr().out)
    assert output.count("Resuming after update 2") == 2
    assert run.column("update") == [1, 2, 3, 4]

    for checkpoint in run.checkpoints:
        cut_short(checkpoint)
    assert exit_status(train, "ppo", f"{TINY} --total-timesteps 512") == 1
    assert "every checkpoint" in capsys.readouterr().err
    shutil.rmtree(run.path / "checkpoints")
    assert exit_status(train, "ppo", f"{TINY} --total-timesteps 512") == 1
    assert "are gone" in capsys.readouterr().err
    assert run.column("update") == [1, 2, 3, 4]


def test_the_newest_few_and_the_best_are_kept(here):
    for update, score in enumerate([1, 9, 2, 3, 4, 5], 1):
        checkpoints.save_best(here, Snapshot(Progress(update), np.float32(update)), Rank(False, score))
        checkpoints.save(here, {"x": np.float32(update)}, Progress(update))
    assert sorted(path.name for path in (here / "checkpoints").iterdir()) == ["4", "5", "6", "best-2"]
    assert checkpoints.load(checkpoints.best(here)[1]).arrays == {"policy": 2}


def test_a_finished_run_is_left_alone_extended_or_refused(capsys):
    run = train("ppo", TEN_UPDATES)
    summary = run.summary
    assert train("ppo", TEN_UPDATES).summary == summary
    assert "Completed already" in capsys.readouterr().out

    assert exit_status(train, "ppo", f"{TEN_UPDATES} --total-timesteps 320") == 2
    assert exit_status(train, "ppo", f"{TEN_UPDATES} --gamma 0.9") == 2
    errors = capsys.readouterr().err
    assert "for a new, shorter run give another --run-dir" in errors
    assert "--gamma is 0.995 there and 0.9 here" in errors
    assert run.summary == summary

    assert train("ppo", f"{TEN_UPDATES} --total-timesteps 1280").summary["updates"] == 20
    assert run.config["changes"] == [{"after_update": 10, "what": "total_timesteps", "from": 640, "to": 1280}]


def test_init_from_takes_the_policy_and_moments_but_no_counter_or_coefficient(capsys):
    source = train("appo", f"{TEN_UPDATES} --adaptive-lr-kl 0.01 --target-update-period 2")
    flags = "--init-from run --total-timesteps 64 --sampler-only --kl-coef 3 --target-update-period 2"
    started = train("appo", f"{TINY} {flags}", "new")
    arrays, theirs = started.arrays, source.arrays
    for name in [name for name in theirs if name.startswith(("policy", "extras.optimizer"))]:
        np.testing.assert_array_equal(arrays[name], theirs[name])
    np.testing.assert_array_equal(
        arrays["extras.target.params.value_head.bias"], theirs["policy.params.value_head.bias"]
    )
    assert (arrays["extras.rate_scale"], arrays["extras.kl_coef"], started.summary["global_step"]) == (1, 3, 64)

    assert exit_status(train, "appo", f"{TINY} --init-from run --hiddens 5 5", "other") == 2
    assert exit_status(train, "appo", f"{TINY} --init-from nowhere", "another") == 2
    assert "--hiddens is [64, 64] there and [5, 5] here" in capsys.readouterr().err


@pytest.mark.parametrize("file", ["config.json", "checkpoints/10/manifest.json"])
def test_a_newer_format_is_refused(file, capsys):
    path = train("ppo", TEN_UPDATES).path / file
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    assert exit_status(train, "ppo", TEN_UPDATES) == 2
    assert "from a newer cleanjax" in capsys.readouterr().err
