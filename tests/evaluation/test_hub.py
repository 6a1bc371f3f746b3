"""Uploads by the real client, to a stand-in for the Hub that checks names and cards as the Hub does."""

import json
from types import SimpleNamespace

import hub_stand_in
import numpy as np
import pytest
from support import train

import cleanjax
from cleanjax.errors import RunError
from cleanjax.evaluation import hub

SETTINGS = {
    "seed": 3,
    "gamma": 0.9,
    "exp_name": None,
    "run_dir": "/home/secret/run",
    "init_from": "/home/secret/first",
    "resume": "/home/secret/run",
    "coordinator_address": "secret:1",
    "wandb_entity": "secret",
    "wandb_project_name": "secret",
}


@pytest.fixture
def remote(monkeypatch, tmp_path):
    with hub_stand_in.hub(tmp_path / "remote") as (address, repos):
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        monkeypatch.setenv("HF_TOKEN", "hf_test")
        yield SimpleNamespace(address=address, repos=repos, folder=tmp_path / "remote")


@pytest.fixture
def upload(tmp_path, remote):
    def call(env_id="CartPole-v1", preset=None, **changes):
        run = tmp_path / "run"
        config = {"algorithm": "ppo", "settings": SETTINGS | {"env_id": env_id, "preset": preset}}
        config |= {"command": ["secret"], "tracker_id": "secret", "own_code_hash": "secret"}
        names = (
            "checkpoints/4/old",
            "checkpoints/5/state/arrays",
            "policy.jax",
            "network.jax",
            "video.mp4",
            "train.log",
        )
        for name in names:
            (run / name).parent.mkdir(parents=True, exist_ok=True)
            (run / name).write_text(name)
        (run / "config.json").write_text(json.dumps(config))
        arguments = {
            "update": 5,
            "entity": "lab",
            "public": False,
            "score": {"env_id": env_id, "mean_return": 12.5, "protocol": ""},
            "sentence": "Mean return 12.5",
            "files": [run / "policy.jax", run / "network.jax"],
            "video": run / "video.mp4",
        }
        return hub.upload(run, **arguments | changes)

    return call


@pytest.mark.parametrize(("preset", "kept"), [("cleanba", "cleanba"), ("secret.toml", None), ("/home/secret/p", None)])
def test_the_upload_is_a_run_folder_with_nothing_private(upload, remote, preset, kept):
    assert upload(preset=preset) == f"{remote.address}/lab/CartPole-v1-ppo-seed3"
    files = {
        str(path.relative_to(remote.folder)): path.read_text() for path in remote.folder.rglob("*") if path.is_file()
    }
    expected = {"README.md", "config.json", "checkpoints/5/state/arrays", "policy.jax", "network.jax", "replay.mp4"}
    assert set(files) == expected
    assert "secret" not in "".join(files.values())
    settings = json.loads(files["config.json"])["settings"]
    assert (settings["gamma"], settings["preset"]) == (0.9, kept)
    assert "Mean return 12.5" in files["README.md"]


@pytest.mark.parametrize(("public", "visibility"), [(False, "private"), (True, "public")])
def test_a_new_repository_is_private_unless_asked_otherwise(upload, remote, public, visibility):
    upload(public=public, entity=None, video=None)
    assert remote.repos == {"me/CartPole-v1-ppo-seed3": visibility}


@pytest.mark.parametrize(
    "env_id",
    [
        "my.envs:Shop-v0",
        "gymnax::Breakout-MinAtar",
        "ALE/Pong-v5",
        "main.<locals>.<lambda>",
        "迷路",
        "a\n---\nb",
        "x-" * 99,
    ],
)
def test_any_name_of_an_environment_uploads(upload, remote, env_id):
    upload(env_id)
    assert env_id.split()[0] in (remote.folder / "README.md").read_text(encoding="utf-8")


def test_a_card_that_the_hub_refuses_leaves_no_repository(upload, remote, monkeypatch):
    monkeypatch.setattr(hub_stand_in, "DATASET_TYPE", "nothing")
    with pytest.raises(RunError, match=r"(?s)the same command tries again.*dataset\.type"):
        upload()
    assert not remote.repos


def test_a_missing_file_leaves_no_repository(upload, remote):
    with pytest.raises(RunError, match="checkpoints"):
        upload(update=6)
    assert not remote.repos


def test_a_users_own_environment_uploads_as_a_folder_that_loads(remote, here):
    run = train("ppo", "--env-id toy_envs:Constant --smoke-test --upload-model --hf-entity lab")
    assert remote.repos == {"lab/toy_envs-Constant-ppo_impala_atari-seed1": "private"}
    assert str(here) not in (remote.folder / "config.json").read_text()
    obs = np.ones((2, 1), np.float32)
    trained, downloaded = (cleanjax.load_policy(folder).value(obs) for folder in (run.path, remote.folder))
    np.testing.assert_array_equal(downloaded, trained)
