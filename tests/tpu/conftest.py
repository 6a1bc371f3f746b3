"""A small checkout with the real tpu.sh, and a cloud made of folders."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import psutil
import pytest

HERE = Path(__file__).parent
PATIENCE_SECONDS = 120

# A TPU VM is Linux, and the workers' half of tpu.sh uses its tools.
collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]

# Plays pip, uv and the environment's Python for setup: records each call and installs copies of itself.
INSTALLER = """
echo "${0##*/} $*" >>"$HOME/installs"
case $* in
  '-m pip install '*) mkdir -p "$7/bin" && cp "$0" "$7/bin/uv" ;;
  'venv '*) mkdir -p .venv/bin && cp "$0" .venv/bin/python ;;
  *'version("jax")'*) echo 0.12.2 ;;
  *'local_devices'*) [ ! -e "$HOME/no-devices" ] && echo "devices of $JAX_PLATFORMS" >&2 && cat "$CLOUD/hosts" ;;
  '-m cleanjax ppo '*) [ ! -e "$HOME/cannot-train" ] ;;
esac
"""


class Cloud:
    def __init__(self, root):
        self.root = root
        self.checkout = root / "my checkout"
        self.environment = {
            "PATH": f"{root / 'bin'}:{os.environ['PATH']}",
            "HOME": str(root / "home"),
            "CLOUD": str(root),
            "WORKERS": "1",
        }
        for folder in ("bin", "home", "buckets/bucket", self.checkout):
            (root / folder).mkdir(parents=True)
        self.install("gcloud", f'exec {shlex.join([sys.executable, "-IS", str(HERE / "gcloud_stand_in.py")])} "$@"')
        self.install("python3", INSTALLER)
        self.install("ldconfig", "echo libEGL.so.1 libOpenGL.so.0")
        self.install("sudo", 'echo "sudo $*" >>"$HOME/installs"')
        self.install("sleep", f"exec {shutil.which('sleep')} 0.02")
        shutil.copy(HERE.parents[1] / "tpu.sh", self.checkout)
        shutil.copy(HERE / "trainer_stand_in.sh", self.checkout / "train.sh")
        self.git("init")
        self.git("add", ".")
        self.script(writer="w0", update=1, hosts=1)

    def install(self, name, body):
        program = self.root / "bin" / name
        program.write_text(f"#!/bin/sh\n{body}\n")
        program.chmod(0o755)

    def git(self, *arguments):
        subprocess.run(["git", *arguments], cwd=self.checkout, env=self.environment, check=True, capture_output=True)

    def script(self, **files):
        """Tell the stand-ins what happens next."""
        for name, content in files.items():
            (self.root / "next").write_text(str(content))
            (self.root / "next").replace(self.root / name.replace("_", "-"))

    def start(self, *arguments):
        return subprocess.Popen(
            ["bash", self.checkout / "tpu.sh", *arguments],
            cwd=self.root,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    @staticmethod
    def finish(process, status=0):
        output, _ = process.communicate(timeout=PATIENCE_SECONDS)
        assert process.returncode == status, output
        return output

    def tpu_sh(self, *arguments, status=0):
        return self.finish(self.start(*arguments), status)

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, "the awaited event never came"
            time.sleep(0.01)

    def calls(self, word="", host=None):
        """The arguments of each gcloud call with `word` in it; by default, of the user's own machine."""
        path = self.root / "calls.jsonl"
        calls = map(json.loads, path.read_text().splitlines() if path.exists() else [])
        return [c["arguments"] for c in calls if c["host"] == host and word in " ".join(c["arguments"])]

    def home(self, worker=0):
        return self.root / "workers" / f"w{worker}"

    def saved(self):
        """The files of the run at gs://bucket/run."""
        path = self.root / "buckets/bucket/run/run.tar"
        if not path.exists():
            return {}
        with tarfile.open(path) as archive:
            files = (member for member in archive if member.isfile())
            return {
                file.name.removeprefix("./"): archive.extractfile(file).read().decode(errors="replace")
                for file in files
            }

    def kill_processes(self, under):
        """Kill what a test started, detached or not: it is known by its working directory."""
        while True:
            processes = [
                process
                for process in psutil.process_iter(["cwd"])
                if Path(process.info["cwd"] or "").is_relative_to(under)
            ]
            if not processes:
                return
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

    def end_tpu(self, initiator):
        """Preempt ("SERVICE") or delete ("USER") the TPU: its processes and disks are gone."""
        # Out of reach first, or a new SSH call could find a live machine with half a disk.
        lost = (self.root / "workers").rename(self.root / f"lost-{time.monotonic_ns()}")
        self.kill_processes(under=lost)
        shutil.rmtree(lost, ignore_errors=True)
        request = json.loads((self.root / "request.json").read_text())
        self.script(**{"request.json": json.dumps(request | {"state": f"SUSPENDED,{initiator}"})})


@pytest.fixture
def cloud(tmp_path):
    cloud = Cloud(tmp_path)
    yield cloud
    cloud.kill_processes(under=tmp_path)
