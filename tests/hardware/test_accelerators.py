"""The programs that each script really runs, compiled for H100s and lowered for a TPU, with neither at hand."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import MODULES

pytestmark = pytest.mark.accelerators

RESNET = "--env-id Pong-v5 --network resnet --channels 8 --hiddens 16"
NETWORKS = {
    "resnet": RESNET,
    "continuous": "--env-id Pendulum-v1 --hiddens 16",
    "recurrent": "--env-id CartPole-v1 --hiddens 16 --recurrent lstm --recurrent-size 16",
    "device": "--env-id gymnax::Breakout-MinAtar --hiddens 16",
}
LEARNER_IDS = {"split": [1, 2], "shared": [0]}


def built(flags, layout, algorithm):
    """The programs of one short run."""
    learners = " ".join(map(str, LEARNER_IDS[layout]))
    command = f"cleanjax.{MODULES[algorithm]} {flags} --actor-device-ids 0 --learner-device-ids {learners}"
    builder = Path(__file__).with_name("accelerator_programs.py")
    done = subprocess.run([sys.executable, builder, *command.split()], capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, f"it needs jax-cuda13-plugin at JAX's version\n{done.stderr}"
    return json.loads(done.stdout.splitlines()[-1])


def products(programs):
    """The kinds of product in these programs, which must all have been built."""
    assert not {program["name"]: program["error"] for program in programs if "error" in program}
    on_gpus, on_a_tpu = (
        {kind for program in programs for kind in program[key]} for key in ("gpu_products", "tpu_products")
    )
    assert on_gpus == on_a_tpu
    return on_gpus


# Each network and each algorithm meets both layouts. All their combinations would take too long to compile.
@pytest.mark.parametrize(
    ("network", "layout", "algorithm"),
    [
        ("resnet", "split", "impala"),
        ("resnet", "shared", "ppo"),
        ("continuous", "split", "ppo"),
        ("continuous", "shared", "appo"),
        ("recurrent", "split", "appo"),
        ("recurrent", "shared", "impala"),
        ("device", "split", "impala"),
        ("device", "shared", "ppo"),
    ],
)
def test_every_program_builds_on_its_devices_with_exact_float32_products(network, layout, algorithm):
    programs = built(NETWORKS[network], layout, algorithm)
    assert "f32 lower" not in products(programs)

    actors_program = "collect" if network == "device" else "act"
    acting = [program for program in programs if program["name"] == actors_program]
    learning = [program for program in programs if program["pmap"]]
    for side, ids in ((acting, [0]), (learning, LEARNER_IDS[layout])):
        assert side and all(program["devices"] == ids for program in side)
        assert "f32 HIGHEST" in products(side)
        assert any(kind.startswith("bf16") for kind in products(side)) == (network == "resnet")
        assert any(program["convolves"] for program in side) == (network in ("resnet", "device"))
    stepping = [program for program in learning if program["name"] in ("epochs", "apply")]
    assert stepping and all(program["sums_across_devices"] == (layout == "split") for program in stepping)


def test_precision_float32_holds_in_the_image_encoder():
    programs = built(f"{RESNET} --precision float32", "shared", "impala")
    assert products(programs) == {"f32 HIGHEST"}
    assert any(program["convolves"] for program in programs)


def test_the_users_own_precision_of_products_is_kept(monkeypatch):
    monkeypatch.setenv("JAX_DEFAULT_MATMUL_PRECISION", "tensorfloat32")
    programs = built(NETWORKS["continuous"], "shared", "impala")
    assert products(programs) == {"f32 lower"}
