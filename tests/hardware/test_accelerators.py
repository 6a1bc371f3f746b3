"""The programs that each script really runs, compiled for H100s and lowered for a TPU, with neither at hand."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from support import ALGORITHMS, MODULES

pytestmark = pytest.mark.accelerators

RESNET = "--env-id Pong-v5 --network resnet --channels 8 --hiddens 16"
NETWORKS = {
    "resnet": RESNET,
    "continuous": "--env-id Pendulum-v1 --hiddens 16",
    "recurrent": "--env-id CartPole-v1 --hiddens 16 --recurrent lstm --recurrent-size 16",
    "device": "--env-id gymnax::Breakout-MinAtar --hiddens 16",
}
LEARNER_IDS = {"split": [1, 2], "shared": [0]}


@cache
def built(flags, layouts=tuple(LEARNER_IDS), algorithms=tuple(ALGORITHMS)):
    """The programs of each algorithm and layout. One process builds them all, and each shared program once."""
    commands = {
        (algorithm, layout): f"cleanjax.{MODULES[algorithm]} {flags} --actor-device-ids 0 --learner-device-ids "
        + " ".join(map(str, LEARNER_IDS[layout]))
        for algorithm in algorithms
        for layout in layouts
    }
    builder = Path(__file__).with_name("accelerator_programs.py")
    done = subprocess.run([sys.executable, builder, *commands.values()], capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, f"it needs jax-cuda13-plugin at JAX's version\n{done.stderr}"
    reports = json.loads(done.stdout.splitlines()[-1])
    return {case: reports[command] for case, command in commands.items()}


def products(programs):
    """The kinds of product in these programs, which must all have been built."""
    assert not {program["name"]: program["error"] for program in programs if "error" in program}
    on_gpus, on_a_tpu = (
        {kind for program in programs for kind in program[key]} for key in ("gpu_products", "tpu_products")
    )
    assert on_gpus == on_a_tpu
    return on_gpus


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("layout", LEARNER_IDS)
@pytest.mark.parametrize("network", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in NETWORKS])
def test_every_program_builds_on_its_devices_with_exact_float32_products(network, layout, algorithm):
    programs = built(NETWORKS[network])[algorithm, layout]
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
    [programs] = built(f"{RESNET} --precision float32", ("shared",), ("ppo",)).values()
    assert products(programs) == {"f32 HIGHEST"}
    assert any(program["convolves"] for program in programs)


def test_the_users_own_precision_of_products_is_kept(monkeypatch):
    monkeypatch.setenv("JAX_DEFAULT_MATMUL_PRECISION", "tensorfloat32")
    [programs] = built(NETWORKS["continuous"], ("shared",), ("impala",)).values()
    assert products(programs) == {"f32 lower"}
