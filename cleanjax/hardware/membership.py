"""Who the processes of a run are: from the flags, from SLURM, or from a TPU pod."""

import importlib.util
import re
from collections.abc import Mapping
from typing import Any

from cleanjax.config.settings import Settings, flag
from cleanjax.errors import UsageError

EXPLICIT = ("coordinator_address", "num_processes", "process_id")


def membership(args: Settings, environ: Mapping[str, str]) -> dict[str, Any]:
    """The arguments of `jax.distributed.initialize`: from the flags, then from SLURM, else a TPU pod's own."""
    found = _slurm_membership(args, environ) if "SLURM_STEP_NODELIST" in environ else {}
    found |= {name: getattr(args, name) for name in EXPLICIT if getattr(args, name) is not None}
    if not found and args.platform in ("auto", "tpu") and importlib.util.find_spec("libtpu"):
        return {}
    if missing := [flag(name) for name in EXPLICIT if name not in found]:
        raise UsageError(f"--distributed needs {', '.join(missing)}, unless it runs under srun or on a TPU pod")
    problems = []
    port = re.fullmatch(r".+:(\d+)", found["coordinator_address"])
    if not port or not 0 < int(port[1]) < 2**16:
        problems.append(f"--coordinator-address takes HOST:PORT, not {found['coordinator_address']!r}")
    if not 0 <= found["process_id"] < found["num_processes"]:
        problems.append(f"--process-id {found['process_id']} must be from 0 to below --num-processes")
    if problems:
        raise UsageError(*problems)
    # JAX would listen on every interface, and ask the cloud's metadata server where it is.
    return found | {
        "coordinator_bind_address": found["coordinator_address"],
        "cluster_detection_method": "deactivate",
    }


def _slurm_membership(args: Settings, environ: Mapping[str, str]) -> dict[str, Any]:
    first_group = re.split(r",(?![^\[]*\])", environ["SLURM_STEP_NODELIST"])[0]
    first_node = re.sub(r"\[(\d+)[^\]]*\]", r"\1", first_group)
    host = "localhost" if environ.get("SLURM_STEP_NUM_NODES") == "1" else first_node
    # Above the ports that Linux hands out by itself, and different for steps that share a node.
    port = 61_000 + (int(environ["SLURM_JOB_ID"]) * 16 + int(environ.get("SLURM_STEP_ID", 0))) % 4_493
    found: dict[str, Any] = {
        "coordinator_address": f"{host}:{port}",
        "num_processes": int(environ["SLURM_NTASKS"]),
        "process_id": int(environ["SLURM_PROCID"]),
    }
    # Tasks that see all of a node's GPUs take them in turn. With --gpus-per-task each sees only its own.
    needed = max((0, *args.actor_device_ids, *args.learner_device_ids)) + 1
    first = int(environ.get("SLURM_LOCALID", 0)) * needed
    if len(re.findall(r"[^,]+", environ.get("CUDA_VISIBLE_DEVICES", ""))) >= first + needed:
        found["local_device_ids"] = list(range(first, first + needed))
    return found
