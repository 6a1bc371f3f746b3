import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from sweep_support import Workspace, eventually


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    path = tmp_path / "mes expériences 100%"
    path.mkdir()
    monkeypatch.chdir(path)
    monkeypatch.setattr("sys.path", list(sys.path))
    for name in ("CUDA_VISIBLE_DEVICES", "WANDB_TAGS", "FORCE_COLOR", "XLA_PYTHON_CLIENT_MEM_FRACTION"):
        monkeypatch.delenv(name, raising=False)
    workspace = Workspace(path)
    yield workspace
    workspace.close()


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def slurm_output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@pytest.fixture(scope="session")
def cluster():
    """SLURM on one node, on loopback, and its controller's process. Needs root, and the packages in .ci/run."""
    with ExitStack() as stack:
        # Not pytest's folder: munge wants its socket's whole path to be open to everyone.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        home.chmod(0o755)
        node = socket.gethostname().partition(".")[0]
        controller_port, node_port = free_ports(2)
        settings = {
            "ClusterName": "tests",
            "SlurmUser": "root",
            "SlurmctldHost": f"{node}(127.0.0.1)",
            "SlurmctldPort": controller_port,
            "SlurmdPort": node_port,
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            # A requeued job is held until its old credential has expired.
            "AuthInfo": f"socket={home}/munge,cred_expire=5",
            "SchedulerParameters": "sched_interval=1,batch_sched_delay=0",
            "StateSaveLocation": home,
            "SlurmdSpoolDir": home,
            "SlurmctldPidFile": home / "controller.pid",
            "SlurmdPidFile": home / "node.pid",
            "MailProg": "/bin/true",
            "ProctrackType": "proctrack/linuxproc",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SlurmdParameters": "config_overrides",
            "MessageTimeout": 5,
            "GresTypes": "gpu",
            "NodeName": f"{node} NodeAddr=127.0.0.1 CPUs=4 Gres=gpu:2",
        }
        partitions = ["tests Default=YES", "whole OverSubscribe=EXCLUSIVE", "hidden Hidden=YES"]
        lines = [f"{key}={value}" for key, value in settings.items()]
        lines += [f"PartitionName={partition} Nodes=ALL" for partition in partitions]
        (home / "slurm.conf").write_text("\n".join([*lines, ""]))
        # SLURM hands out any device file as a GPU.
        (home / "gres.conf").write_text("Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n")
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(home / "slurm.conf"))
        (home / "key").touch(0o600)
        (home / "key").write_bytes(os.urandom(64))

        def start(*command):
            daemon = stack.enter_context(subprocess.Popen(command, cwd=home))
            stack.callback(daemon.terminate)
            return daemon

        paths = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        start("munged", "--foreground", "--force", *(f"--{flag}={home / name}" for flag, name in paths.items()))
        eventually((home / "munge").exists, patience=30)
        controller = start("slurmctld", "-D")
        start("slurmd", "-D")
        eventually(lambda: slurm_output("sinfo", "--noheader", "--format=%t") == "idle", patience=60)
        yield controller
        slurm_output("scancel", "--me")
        eventually(lambda: not slurm_output("squeue", "--noheader"))
