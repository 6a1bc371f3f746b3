"""Which folder a command means. A finished run is never the answer to an unnamed one."""

import json
import os
import shutil
from functools import partial
from pathlib import Path

import flax.linen as nn
import numpy as np
import pytest
from support import TESTS, TINY, Folder, exit_status, script, train

import cleanjax
from cleanjax.cli import console
from cleanjax.provenance import PACKAGE, source_files

pytestmark = pytest.mark.usefixtures("here")
SHORT = f"{TINY} --total-timesteps 128"


def unnamed(flags, **modules):
    return script("ppo").main(flags.split(), **modules).run_dir


def unfinish(path):
    (path / "summary.json").unlink()
    return path


class Wide(nn.Module):
    width: int = 4

    @nn.compact
    def __call__(self, inputs):
        return nn.tanh(nn.Dense(self.width)(inputs["obs"]))


def test_only_unfinished_work_with_the_same_settings_and_budget_resumes_by_itself():
    first, second = unnamed(SHORT), unnamed(SHORT)
    assert second.name == f"{first.name}-2"
    third = unfinish(unnamed(SHORT))
    for change in ("--learning-rate 0.01", "--total-timesteps 192", "--target-return 500"):
        assert unnamed(f"{SHORT} {change}") != third
    assert unnamed(f"{SHORT} --log-frequency 2 --learner-device-ids 1") == third

    unfinish(third)
    fresh = unnamed(f"{SHORT} --fresh")
    assert len({third, fresh, unnamed(SHORT)}) == 3, "a run that --fresh has passed over stays behind"


@pytest.mark.long
def test_another_precision_of_an_image_encoder_is_another_run():
    flags = f"{SHORT} --env-id toy_envs:BrightSide --network small --hiddens 4 --total-timesteps 64 --precision"
    assert unfinish(unnamed(f"{flags} float32")) != unnamed(f"{flags} bfloat16")


def test_an_edit_to_anything_that_is_imported_makes_a_new_run(here, capsys):
    (here / "rules.py").write_text("LIMIT = 10\n")
    (here / "plots.py").write_text("")
    (here / "world.py").write_text("import rules, toy_envs\nclass World(toy_envs.Constant): pass\n")
    flags = f"{SHORT} --env-id world:World"
    first = unfinish(unnamed(flags))
    (here / "plots.py").write_text("# Nothing imports this.\n")
    assert unfinish(unnamed(flags)) == first

    (here / "rules.py").write_text("LIMIT = 11\n")
    assert unnamed(flags) != first
    assert f"--allow-changed-code --run-dir {first.relative_to(here)}" in capsys.readouterr().out
    assert exit_status(train, "ppo", flags, first) == 2
    assert exit_status(console.main, ["resume", str(first)]) == 2
    assert train("ppo", f"{flags} --allow-changed-code", first).config["changes"][0]["what"] == "code_hash"


def test_the_code_is_what_training_imports():
    files = {path.relative_to(PACKAGE).as_posix() for path in source_files([Path(script("ppo").__file__)])}
    assert {"rl/losses.py", "envs/workers.py", "envs/worker_process.py", "storage/checkpoints.py"} <= files
    assert not [name for name in files if name.startswith("benchmark/") or name == "impala_atari.py"]
    Path("driver.py").write_text("import cleanjax\ncleanjax.train('CartPole-v1', 'impala')\n")
    assert PACKAGE / "impala_atari.py" in source_files([Path("driver.py")])


@pytest.mark.long
def test_another_encoder_or_an_extended_source_makes_a_new_run():
    first = unfinish(unnamed(SHORT, encoder=partial(Wide, width=4)))
    assert unnamed(SHORT, encoder=partial(Wide, width=5)) != first
    assert unnamed(SHORT, encoder=partial(Wide, width=4)) == first

    train("ppo", SHORT, "source")
    child = unfinish(unnamed(f"{SHORT} --init-from source"))
    train("ppo", f"{SHORT} --total-timesteps 192", "source")
    assert unnamed(f"{SHORT} --init-from source") != child


def test_init_from_refuses_a_network_that_computes_something_else(capsys):
    train("ppo", SHORT)
    assert exit_status(train, "ppo", f"{SHORT} --init-from run --activation relu", "other") == 2
    assert "--activation is elu there and relu here" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name", ["a\\b", os.fsdecode(b"caf\xe9"), "100% sure?#[x]*"], ids=["backslash", "latin", "url"]
)
def test_any_folder_name_works(name, here):
    for steps in (128, 256):
        run = train("ppo", f"{TINY} --total-timesteps {steps} --save-model", name)
    assert [path.name for path in here.iterdir()] == [name]
    assert run.column("update") == [1, 2, 3, 4]
    assert cleanjax.load_policy(name).progress.update == 4


def test_no_stale_export_passes_as_the_current_one():
    exported = (train("ppo", f"{SHORT} --save-model").path / "policy.jax").read_bytes()
    run = train("ppo", f"{SHORT} --total-timesteps 256")
    assert [path.name for path in run.path.glob("policy*")] == ["policy-before-update-4.jax"]
    assert (run.path / "policy-before-update-4.jax").read_bytes() == exported


@pytest.mark.long
def test_a_smoke_test_always_trains_and_overwrites_no_real_run(capsys):
    for flags in ("", "", "--hiddens 3"):
        assert train("ppo", f"--env-id CartPole-v1 --smoke-test {flags}").column("update") == [1, 2, 3]
        assert "Completed:" in capsys.readouterr().out
    summary = train("ppo", SHORT, "real").summary
    for option in ("--smoke-test", "--fresh"):
        assert exit_status(train, "ppo", f"{SHORT} {option}", "real") == 2
        assert f"{option} does not overwrite" in capsys.readouterr().err
    assert Folder("real").summary == summary


def test_resume_takes_the_stored_settings_whatever_the_defaults_are(monkeypatch, capsys):
    run = train("appo", f"{SHORT} --gamma 0.9 --env-kwargs max_episode_steps=7")
    before = run.config["settings"]
    monkeypatch.setattr("cleanjax.presets.family_layers", lambda *_: [{"hiddens": [3], "ent_coef": 1.0}])
    assert exit_status(console.main, ["resume", "run", "--total-timesteps", "256", "--learner-device-ids", "1"]) is None
    assert run.column("update") == [1, 2, 3, 4]
    changed = {name for name, value in run.config["settings"].items() if before[name] != value}
    assert changed == {"total_timesteps", "learner_device_ids", "resume"}

    assert exit_status(console.main, ["resume", "run", "--gamma", "0.5"]) == 2
    assert "--gamma is 0.9 there and 0.5 here" in capsys.readouterr().err


def test_resuming_a_download_sends_nothing_and_runs_nothing_of_its_choice(here, capsys):
    run = train("ppo", SHORT)
    config = {key: value for key, value in run.config.items() if key != "command"}

    def resume_with(changes, **settings):
        (run.path / "config.json").write_text(
            json.dumps(config | changes | {"settings": config["settings"] | settings})
        )
        return exit_status(console.main, ["resume", "run", "--total-timesteps", "192"])

    assert resume_with({}, track=True, upload_model=True, wandb_project_name=None) is None
    assert not (run.path / "wandb").exists()
    assert resume_with({}, env_id="os:makedirs", env_kwargs={"name": "planted"}) == 2
    assert resume_with({"algorithm": "setup", "own_script": True}) == 2
    assert "python setup.py --resume run" in capsys.readouterr().err
    assert not (here / "planted").exists()


def test_no_shared_file_names_the_users_paths():
    cleanjax.train("CartPole-v1", encoder=Wide, smoke_test=True, save_model=True, run_dir="run")
    assert exit_status(console.main, ["export", "run", "--output", "run/policy.onnx"]) is None
    for name in ("network.jax", "policy.jax", "policy.onnx"):
        assert os.fsencode(TESTS.parent) not in Path("run", name).read_bytes()


def test_a_run_with_an_own_encoder_opens_when_its_stored_network_does_not(capsys):
    script("ppo").main(f"{SHORT} --run-dir run".split(), encoder=Wide)
    obs = np.eye(4)
    values = cleanjax.load_policy("run").value(obs)
    for content in (Path("run/network.jax").read_bytes()[:999], b"", b"not a network"):
        Path("run/network.jax").write_bytes(content)
        assert exit_status(console.main, ["eval", "run"]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert "the encoder (Wide) again: --encoder module:Name" in line
    np.testing.assert_allclose(cleanjax.load_policy("run", encoder=Wide).value(obs), values, rtol=1e-5, atol=1e-6)
    assert exit_status(console.main, ["eval", "run", "--episodes", "2", "--encoder", f"{__name__}:Wide"]) is None

    script("ppo").main(["--resume", "run", "--total-timesteps", "192"], encoder=Wide)
    assert cleanjax.load_policy("run").progress.update == 3


@pytest.mark.long
@pytest.mark.parametrize("stored", sorted((TESTS / "stored_runs").glob("format*")), ids=lambda path: path.name)
def test_a_released_run_opens_and_goes_on_by_its_name_alone(stored):
    run, expected = Folder(shutil.copytree(stored, "run")), json.loads((stored / "expected.json").read_text())
    modules = {"encoder": Wide} if run.config["own_network"] else {}
    policy, done = cleanjax.load_policy(run.path, **modules), run.summary
    (part,) = policy.spaces.observation
    obs = (np.arange(2 * part.size) * 37 % 251).reshape(2, *part.shape)
    assert policy.value(obs) == pytest.approx(expected["value"], rel=1e-3)
    assert policy.act(obs).tolist() == expected["action"]
    assert cleanjax.load_policy(run.path, "best", **modules).progress.update <= done["updates"]

    result = cleanjax.train(
        resume="run", total_timesteps=2 * done["global_step"], allow_changed_code=bool(modules), **modules
    )
    assert (result.status, run.column("update")) == ("completed", list(range(1, 2 * done["updates"] + 1)))
    assert "warning" not in (run.path / "train.log").read_text().replace("warning: JAX was already running", "")


@pytest.mark.parametrize("name", ["format1-cartpole", "format1-pixels"])
def test_a_released_runs_own_command_still_extends_it(name):
    run = Folder(shutil.copytree(TESTS / "stored_runs" / name, "run"))
    expected, done = json.loads((run.path / "expected.json").read_text()), run.summary
    flags = f"{expected['flags']} --allow-changed-code"
    for times in (2, 3):
        train(expected["algorithm"], f"{flags} --total-timesteps {times * done['global_step']}")
        assert run.column("update") == list(range(1, times * done["updates"] + 1))
    assert exit_status(train, expected["algorithm"], f"{flags} --gamma 0.5") == 2
