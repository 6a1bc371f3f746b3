"""A researcher's own script, encoder and environment get every layout, resume, eval and export."""

import ast
import json
import shutil

import jax
import numpy as np
import pytest
from support import ROOT, Folder, Process

import cleanjax
from cleanjax.cli.policy_commands import eval_command, export_command, record_command

pytestmark = pytest.mark.usefixtures("here")


def run_example(name, flags):
    Process(name, *flags.split(), "--run-dir", "run").expect(0)
    return Folder("run")


def assert_the_export_acts_as_the_loaded_policy(obs, *memory):
    export_command(["run"])
    exported = jax.export.deserialize(bytearray((Folder("run").path / "policy.jax").read_bytes())).call(obs, *memory)
    policy = cleanjax.load_policy("run")
    np.testing.assert_allclose(exported["value"], policy.value(obs), atol=1e-5)
    np.testing.assert_array_equal(exported["action"], policy.act(obs))


def test_the_contrastive_loss_falls(here, capsys):
    shutil.copy(ROOT / "examples" / "ppo_cpc.py", here)
    flags = "--env-id CartPole-v1 --recurrent-size 16 --num-envs 8 --num-steps 16 --cpc-horizon 2 --cpc-coef 1"
    run_example("ppo_cpc.py", f"{flags} --total-timesteps 2560 --learner-device-ids 0 1")
    losses = run_example("ppo_cpc.py", f"{flags} --total-timesteps 12800").column("losses/cpc_loss")
    assert len(losses) == 12
    assert losses[-1] < 0.7 * losses[0]

    eval_command(["run", "--episodes", "2"])
    assert "Mean return" in capsys.readouterr().out
    assert_the_export_acts_as_the_loaded_policy(np.eye(4, dtype=np.float32), np.zeros((4, 32), np.float32))


def test_an_own_encoder_learns_and_loads_without_its_code(here, capsys):
    for name in ("custom_encoder.py", "forager.py"):
        shutil.copy(ROOT / "examples" / name, here)
    run_example("custom_encoder.py", "--env-id forager:Forager-v0 --total-timesteps 1024 --learner-device-ids 1 2")
    run = run_example("custom_encoder.py", "--env-id forager:Forager-v0 --target-return 0.7")
    assert run.summary["status"] == "target_reached"

    (here / "custom_encoder.py").unlink()
    eval_command(["run", "--json"])
    assert json.loads(capsys.readouterr().out)["mean_return"] > 0.6
    record_command(["run"])
    assert list(run.path.glob("videos/*.mp4"))
    assert_the_export_acts_as_the_loaded_policy(
        np.random.default_rng(0).integers(256, size=(3, 8, 8, 3), dtype="uint8")
    )


def test_the_examples_import_only_public_names():
    trees = [ast.parse(path.read_text()) for path in (ROOT / "examples").glob("*.py")]
    modules = {node.module for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    ours = {module for module in modules if module.startswith("cleanjax")}
    assert ours == {"cleanjax.rl", "cleanjax.training", "cleanjax.ppo_impala_atari"}
