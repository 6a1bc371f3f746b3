"""The real trainer under tpu.sh, on virtual CPU devices."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("layout", ["a0_l1", "a0_l1+2", "a0_l1+2+3+4+5+6", "a0_l1_d2"])
def test_each_published_layout_trains(layout, tmp_path):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "CLEANJAX_RUN_DIR": str(tmp_path / "run")}
    plan = subprocess.check_output(["bash", "tpu.sh", "experiments", "--dry-run"], cwd=ROOT, env=environment, text=True)
    seeds = [command for command in map(shlex.split, plan.splitlines()) if layout in command]
    assert len(seeds) == 3

    command = seeds[0]
    command[command.index("--platform") + 1] = "cpu"
    subprocess.run([*command, "--smoke-test"], cwd=ROOT, env=environment, check=True)
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["status"] == "completed"
    assert summary["updates"] > 0


def test_the_smoke_test_of_setup_trains(cloud):
    (cloud.checkout / ".venv/bin").mkdir(parents=True)
    cloud.install("python", f'PYTHONPATH={shlex.quote(str(ROOT))} exec {shlex.quote(sys.executable)} "$@"')
    (cloud.root / "bin/python").rename(cloud.checkout / ".venv/bin/python")
    output = cloud.tpu_sh("setup", "--platform", "cpu")
    assert "CpuDevice" in output
    assert "Completed" in output


def test_a_preempted_run_resumes_from_the_bucket(cloud):
    # The wrapper drops the --platform tpu that run appends.
    train = [sys.executable, str(ROOT / "cleanjax/ppo_impala_atari.py"), "--platform", "cpu"]
    train += ["--env-id", "CartPole-v1", "--total-timesteps", "1000000000", "--checkpoint-every-seconds", "1"]
    (cloud.checkout / "train.sh").write_text(f"exec {shlex.join(train)}")
    cloud.install("sleep", "exec /bin/sleep 0.5")

    def newest_update():
        names = [name.split("/") for name in cloud.saved()]
        return max((int(name[1]) for name in names if name[0] == "checkpoints"), default=0)

    run = cloud.start(
        *("run", "pong", "--type", "v4-8", "--spot", "--bucket", "gs://bucket/run", "--", "bash", "train.sh")
    )
    cloud.wait_until(newest_update)
    cloud.end_tpu(initiator="SERVICE")
    before, first_line = newest_update(), cloud.saved()["metrics.jsonl"].splitlines()[0]
    cloud.wait_until(lambda: newest_update() > before)
    cloud.tpu_sh("stop", "pong")
    assert f"restored checkpoint {before} " in cloud.finish(run, status=143)

    saved = cloud.saved()
    assert json.loads(saved["summary.json"])["status"] == "interrupted"
    lines = saved["metrics.jsonl"].splitlines()
    steps = [json.loads(line)["global_step"] for line in lines]
    assert lines[0] == first_line, "the run went on rather than starting anew"
    assert steps == sorted(set(steps))
