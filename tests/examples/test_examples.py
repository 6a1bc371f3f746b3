"""A researcher's own script, encoder and environment get every layout, resume, eval and export."""

import ast
import json
import runpy
import shutil
import sys

import jax
import numpy as np
import pytest
from support import ROOT, TESTS, Folder, Process

import cleanjax
from cleanjax import ppo_impala_atari, training
from cleanjax.cli.policy_commands import eval_command, export_command, record_command
from cleanjax.rl import losses, returns
from cleanjax.rl.arrays import named_arrays
from cleanjax.training import Learner

pytestmark = pytest.mark.usefixtures("here")


def run_example(name, flags):
    Process(name, *flags.split(), "--run-dir", "run").expect(0)
    return Folder("run")


def assert_the_export_acts_as_the_loaded_policy(obs, *carry):
    export_command(["run"])
    exported = jax.export.deserialize(bytearray((Folder("run").path / "policy.jax").read_bytes())).call(obs, *carry)
    policy = cleanjax.load_policy("run")
    np.testing.assert_allclose(exported["value"], policy.value(obs), rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(exported["action"], policy.act(obs))


@pytest.mark.long
def test_the_contrastive_loss_falls(here, capsys):
    shutil.copy(ROOT / "examples" / "ppo_cpc.py", here)
    flags = "--env-id CartPole-v1 --recurrent-size 16 --num-envs 8 --num-steps 16 --cpc-horizon 2 --cpc-coef 1"
    run_example("ppo_cpc.py", f"{flags} --total-timesteps 2560 --learner-device-ids 0 1")
    losses = run_example("ppo_cpc.py", f"{flags} --total-timesteps 12800").column("losses/cpc_loss")
    assert len(losses) == 100
    assert losses[-1] < 0.7 * losses[0]

    eval_command(["run", "--episodes", "2"])
    assert "Mean return" in capsys.readouterr().out
    assert_the_export_acts_as_the_loaded_policy(np.eye(4, dtype=np.float32), np.zeros((4, 32), np.float32))


@pytest.mark.long
def test_an_own_encoder_learns_and_loads_without_its_code(here, capsys, monkeypatch):
    monkeypatch.syspath_prepend(here)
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


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name))


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "flags"),
    [("ppo_cpc.py", "--env-id CartPole-v1 --recurrent-size 8"), ("custom_encoder.py", "--env-id forager:Forager-v0")],
)
def test_the_first_releases_examples_run_unchanged(name, flags, here):
    shutil.copytree(TESTS / "stored_scripts", here, dirs_exist_ok=True)
    run = run_example(name, f"{flags} --total-timesteps 2048 --learner-device-ids 0 1 --save-model")
    assert (run.summary["status"], (run.path / "policy.jax").exists()) == ("completed", True)


@pytest.mark.long
def test_the_first_releases_script_can_be_called_from_python():
    main = runpy.run_path(str(TESTS / "stored_scripts" / "ppo_cpc.py"))["main"]
    assert cleanjax.train("CartPole-v1", main, recurrent_size=8, total_timesteps=1024, cpc_coef=0.5).global_step == 1024


@pytest.mark.long
def test_a_transformer_core_solves_the_memory_task():
    core = example("transformer_core.py")["TransformerCore"](window=4)
    result = cleanjax.train("toy_envs:Recall", core=core, hiddens=[16], learning_rate=3e-3, target_return=0.95)
    assert result.status == "target_reached"
    assert cleanjax.evaluate(result.run_dir, greedy=True).mean_return == 1


@pytest.mark.long
def test_a_second_network_is_saved_resumed_and_the_same_in_every_layout(monkeypatch):
    main, sizes = example("ppo_rnd.py")["main"], {"num_envs": 8, "num_steps": 8, "log_frequency": 1, "bonus_coef": 0.5}
    one, two = (
        Folder(cleanjax.train("CartPole-v1", main, total_timesteps=320, learner_device_ids=ids, **sizes).run_dir)
        for ids in ([0], [1, 2])
    )
    saved = one.arrays
    assert saved["extras.rnd.optimizer.0.count"] == 5 * 4
    for name, array in two.arrays.items():
        np.testing.assert_allclose(array, saved[name], atol=1e-4, rtol=1e-4)
    assert one.column("losses/rnd_loss")[-1] < one.column("losses/rnd_loss")[0]

    normalise, states = Learner.normalise, []
    monkeypatch.setattr(Learner, "normalise", lambda *args: states.append(args[1]) or normalise(*args))
    cleanjax.train(algorithm=main, resume=one.path, total_timesteps=384)
    np.testing.assert_equal(named_arrays(states[0]), saved)


@pytest.mark.learning
def test_a_bonus_for_novelty_beats_plain_ppo_on_a_sparse_task():
    plain, curious = (
        cleanjax.train("MiniGrid-DoorKey-8x8-v0", algorithm, total_timesteps=1_000_000).episodic_return
        for algorithm in ("ppo", example("ppo_rnd.py")["main"])
    )
    assert curious > plain + 0.3


@pytest.mark.long
def test_a_study_prunes_and_outlives_its_bad_trials():
    names = example("optuna_study.py")
    study = names["new_study"](12_000)
    # Two good ones, one that is refused, one that diverges, one that cannot learn, and a good one.
    for rate in (2e-3, 3e-3, 1e99, 1e38, 1e-9, 5e-3):
        study.enqueue_trial({"learning_rate": rate, "ent_coef": 0.003})
    with pytest.warns(UserWarning, match="out of range"):
        names["search"](study, "CartPole-v1", 12_000, trials=6)
    states = [trial.state.name for trial in study.trials]
    assert states[:5] == ["COMPLETE", "COMPLETE", "FAIL", "FAIL", "PRUNED"]
    assert states[5] in ("COMPLETE", "PRUNED")
    assert study.best_value > 80


def used_names(path):
    """Each name that a file takes from cleanjax, with its whole module."""
    tree, modules = ast.parse(path.read_text()), {"cleanjax": "cleanjax"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.startswith("cleanjax."))
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("cleanjax"):
            modules |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    yield from modules.values()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and (owner := modules.get(getattr(node.value, "id", ""))) in sys.modules:
            yield f"{owner}.{node.attr}"


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_the_examples_use_only_public_names(path):
    def defined_in(module):
        return [name for name, item in vars(module).items() if getattr(item, "__module__", "") == module.__name__]

    public = {
        cleanjax: cleanjax.__all__,
        training: training.__all__,
        losses: defined_in(losses),
        returns: defined_in(returns),
        ppo_impala_atari: ["Args", "make_targets", "loss", "main"],
    }
    allowed = {f"{module.__name__}.{name}" for module, names in public.items() for name in names if name[0] != "_"}
    assert set(used_names(path)) <= allowed | {module.__name__ for module in public}
