"""The processes of one run: finding each other, and the little that they say outside `pmap`."""

import importlib.util
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from flax.serialization import msgpack_restore, msgpack_serialize
from jax.experimental import multihost_utils

from cleanjax.config.settings import Settings, flag
from cleanjax.errors import RunError, UsageError
from cleanjax.hardware.devices import devices_needed

HEARTBEAT_SECONDS = 20
EXPLICIT = ("coordinator_address", "num_processes", "process_id")


def join(args: Settings) -> tuple[int, int]:
    """The number of processes, and this one's among them."""
    if not args.distributed:
        if given := [flag(name) for name in EXPLICIT if getattr(args, name) is not None]:
            raise UsageError(f"{', '.join(given)}: add --distributed")
        return 1, 0
    try:
        jax.distributed.initialize(**membership(args, os.environ), heartbeat_timeout_seconds=HEARTBEAT_SECONDS)
        return jax.process_count(), jax.process_index()
    except (RuntimeError, ValueError, AssertionError) as error:
        raise UsageError(f"--distributed on --platform {args.platform}: {error}") from None


def leave() -> None:
    """Waits for all, after which process 0 may take as long as it likes."""
    if jax.process_count() > 1:
        jax.distributed.shutdown()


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
    needed = devices_needed(args)
    first = int(environ.get("SLURM_LOCALID", 0)) * needed
    if len(re.findall(r"[^,]+", environ.get("CUDA_VISIBLE_DEVICES", ""))) >= first + needed:
        found["local_device_ids"] = list(range(first, first + needed))
    return found


def gather(array: np.ndarray) -> np.ndarray:
    """Every process's `array`, stacked and bit for bit. The shapes must agree."""
    if jax.process_count() == 1:
        return array[None]
    gathered = multihost_utils.process_allgather(np.frombuffer(array.tobytes(), np.uint8))
    return np.frombuffer(gathered.tobytes(), array.dtype).reshape(-1, *array.shape)


def from_first(make: Callable[[], Any]) -> Any:
    """What `make` returns on process 0, on every process: dictionaries, lists, arrays and scalars.

    If it raises a `UsageError` or a `RunError`, all of them do.
    """
    if jax.process_count() == 1:
        return make()
    payload = b""
    if jax.process_index() == 0:
        try:
            payload = msgpack_serialize({"value": make()})
        except UsageError as error:
            payload = msgpack_serialize({"problems": list(error.problems)})
        except RunError as error:
            payload = msgpack_serialize({"failure": str(error)})
    size = int(gather(np.array(len(payload)))[0])
    shared = multihost_utils.broadcast_one_to_all(np.frombuffer(payload.ljust(size, b"\0"), np.uint8))
    answer = msgpack_restore(np.asarray(shared, np.uint8).tobytes())
    if "problems" in answer:
        raise UsageError(*answer["problems"])
    if "failure" in answer:
        raise RunError(answer["failure"])
    return answer["value"]


def refuse_together(problems: list[str], otherwise: str) -> None:
    """Raises on every process if any has problems. One that has none says `otherwise`."""
    if (guilty := np.flatnonzero(gather(np.array(len(problems))))).size:
        raise UsageError(*problems or [f"process {guilty[0]} {otherwise}"])
