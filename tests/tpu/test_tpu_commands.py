"""Arguments, setup, and the life of a TPU."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

CREATE = ("create", "pong", "--type", "v4-8")


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs ShellCheck")
def test_the_script_is_shellcheck_clean():
    script = Path(__file__).parents[2] / "tpu.sh"
    result = subprocess.run(["shellcheck", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("arguments", ["--help", "-h", "run --help", "create pong --help"])
def test_help(cloud, arguments):
    assert cloud.tpu_sh(*arguments.split()).startswith("Usage:")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("launch", "unknown action launch"),
        ("setup --spot", "setup does not take --spot"),
        ("setup --platform gpu", "must be tpu or cpu"),
        ("create --type v4-8", "create takes TPU, but got: nothing"),
        ("create pong", "--type must be"),
        ("create pong --type v7x-8", "got v7x-8"),
        ("create pong --type v4-x", "got v4-x"),
        ("create pong --zone --type v4-8", "--zone needs a value"),
        ("create My_TPU --type v4-8", "got My_TPU"),
        ("split", "needs a command after --"),
        ("run pong python train.py", "needs a command after --"),
        ("run pong --spot --type v4-8 -- train", "--spot needs --bucket"),
        ("run pong --spot --bucket gs://bucket/run -- train", "--spot needs --type"),
        ("run pong --bucket gs://bucket -- train", "expected gs://BUCKET/RUN"),
        ("run pong --bucket gs://bucket/../run -- train", "expected gs://BUCKET/RUN"),
        ("run pong -- train --run-dir gs://bucket/run", "--run-dir is a local folder"),
        ("run pong --bucket gs://bucket/run -- train --run_dir=mine", "leave --run-dir out"),
        ("run pong --bucket gs://bucket/run -- bash tpu.sh experiments", "nothing of a sweep"),
        ("run pong -- train --platform cpu", "leave --platform out"),
        ("run pong --env WANDB_API_KEY -- train", "no such variable"),
        ("run pong --env KEY=secret -- train", "export KEY first"),
        ("fetch gs://bucket/run home", "home exists"),
    ],
)
def test_bad_usage_names_its_cause_before_gcloud_is_called(cloud, arguments, cause):
    assert cause in cloud.tpu_sh(*arguments.split(), status=2)
    assert cloud.calls() == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--dry-run", "jax[tpu]=="),
        ("--dry-run", "--smoke-test"),
        ("create pong --type v4-8 --dry-run", "queued-resources create pong"),
        ("delete pong --dry-run", "queued-resources delete pong"),
        ("stop pong --dry-run", "worker stop"),
        ("run pong --type v4-8 --spot --bucket gs://bucket/run --dry-run -- train", "train --platform tpu"),
        ("fetch gs://bucket/run copy --dry-run", "gs://bucket/run/run.tar"),
    ],
)
def test_a_dry_run_prints_commands_and_changes_nothing(cloud, arguments, expected):
    files = set(cloud.root.rglob("*"))
    assert expected in cloud.tpu_sh(*arguments.split())
    assert set(cloud.root.rglob("*")) == files


def test_setup_is_the_default_pins_the_tpu_build_and_reuses_its_tools(cloud):
    assert cloud.tpu_sh() == cloud.tpu_sh() == "devices of tpu\n"
    installs = (cloud.root / "home/installs").read_text()
    assert installs.count("python3 -m pip install") == installs.count("uv venv") == 1
    assert installs.index("install --no-interaction") < installs.index("jax[tpu]==0.12.2")
    assert {path.name for path in (cloud.root / "home").iterdir()} == {".cache", "installs"}


def test_setup_with_the_cpu_build_and_extras(cloud):
    assert cloud.tpu_sh("setup", "--platform=cpu", "--extras", "minigrid vizdoom") == "devices of cpu\n"
    installs = (cloud.root / "home/installs").read_text()
    assert "--extras=minigrid vizdoom" in installs
    assert "jax[tpu]" not in installs


@pytest.mark.parametrize(("hosts", "flags"), [(1, "--smoke-test"), (4, "--smoke-test --distributed")])
def test_setup_ends_with_a_smoke_test_and_fails_with_it(cloud, hosts, flags):
    cloud.script(hosts=hosts)
    cloud.tpu_sh()
    command, _, folder = (cloud.root / "home/installs").read_text().splitlines()[-1].partition(" --run-dir ")
    assert command == f"python -m cleanjax ppo --env-id Pong-v5 --platform tpu {flags}"
    assert not Path(folder).exists()
    (cloud.root / "home/cannot-train").touch()
    assert "the smoke test failed" in cloud.tpu_sh(status=1)


def test_setup_installs_opengl_on_a_tpu_vm_and_otherwise_says_how(cloud):
    advice, installs = "sudo apt-get install libegl1 libopengl0", cloud.root / "home/installs"
    cloud.tpu_sh()
    cloud.install("ldconfig", "echo libEGL.so.1")
    assert advice in cloud.tpu_sh("--platform", "cpu")
    assert "sudo" not in installs.read_text()
    assert advice not in cloud.tpu_sh()
    assert "install libegl1 libopengl0" in installs.read_text()
    cloud.install("sudo", "exit 1")
    assert advice in cloud.tpu_sh()


def test_experiments_passes_its_arguments_to_the_benchmark_module(cloud):
    cloud.install("python", 'printf "%s|" "$PWD" "$@"')
    assert cloud.tpu_sh("experiments", "--dry-run", "a b") == (
        f"{cloud.checkout}|-m|cleanjax.benchmark|--run|benchmark.tpu_layouts|--dry-run|a b|"
    )


@pytest.mark.parametrize(
    ("given", "accelerator", "runtime"),
    [
        ("v3-8", "v3-8", "tpu-ubuntu2204-base"),
        ("v4-32", "v4-32", "tpu-ubuntu2204-base"),
        ("v5e-4", "v5litepod-4", "v2-alpha-tpuv5-lite"),
        ("v5litepod-16", "v5litepod-16", "v2-alpha-tpuv5-lite"),
        ("v5p-8", "v5p-8", "v2-alpha-tpuv5"),
        ("v6e-8", "v6e-8", "v2-alpha-tpuv6e"),
    ],
)
def test_each_generation_gets_its_runtime(cloud, given, accelerator, runtime):
    output = cloud.tpu_sh("create", "pong", "--type", given, "--spot", "--zone=z", "--project=p", "--dry-run")
    assert shlex.split(output) == [
        *("gcloud", "compute", "tpus", "queued-resources", "create", "pong", "--node-id=pong"),
        *(f"--accelerator-type={accelerator}", f"--runtime-version={runtime}"),
        *("--spot", "--quiet", "--zone=z", "--project=p"),
    ]


def test_create_and_delete_are_safe_to_repeat(cloud):
    cloud.tpu_sh(*CREATE)
    cloud.tpu_sh(*CREATE)
    (request,) = cloud.calls("create")
    assert "--spot" not in request
    assert "exists as a v4-8" in cloud.tpu_sh("create", "pong", "--type", "v6e-8", status=2)
    assert "ACTIVE" in cloud.tpu_sh("describe", "pong")

    cloud.tpu_sh("delete", "pong")
    assert "no queued resource" in cloud.tpu_sh("delete", "pong")
    (deletion,) = cloud.calls("delete")
    assert "--quiet" not in deletion, "gcloud must ask first"


def test_create_waits_through_the_queue_an_outage_and_a_preemption(cloud):
    cloud.script(states="\n".join(["", "WAITING_FOR_RESOURCES,", "outage", "SUSPENDED,SERVICE"]))
    output = cloud.tpu_sh(*CREATE)
    assert output.index("WAITING_FOR_RESOURCES") < output.index("is ready")
    assert len(cloud.calls("create")) == 2


@pytest.mark.parametrize(
    ("states", "cause"),
    [("outage", "cannot list"), ("\nFAILED,", "request failed"), ("\nSUSPENDED,USER", "was deleted")],
)
def test_create_gives_up(cloud, states, cause):
    cloud.script(states=states)
    assert cause in cloud.tpu_sh(*CREATE, status=1)
