"""Who the processes of a run are, and where they meet: from the flags, from SLURM, or from a TPU pod."""

import itertools
import re
import socket
from collections.abc import Iterator, Mapping
from typing import Any

from jax._src.clusters import ClusterEnv

from cleanjax.config.settings import Settings, flag
from cleanjax.errors import UsageError
from cleanjax.hardware import addresses, platforms

EXPLICIT = ("coordinator_address", "num_processes", "process_id")
BIND_VARIABLE = "JAX_COORDINATOR_BIND_ADDRESS"
POD_SECONDS = 300


def membership(args: Settings, environ: Mapping[str, str]) -> dict[str, Any]:
    """The arguments of `jax.distributed.initialize`: from the flags, then from SLURM, else a TPU pod's own."""
    nodes = list(itertools.islice(_slurm_nodes(environ.get("SLURM_STEP_NODELIST", "")), 2))
    found = _slurm_membership(args, environ, nodes[0]) if nodes else {}
    found |= {name: getattr(args, name) for name in EXPLICIT if getattr(args, name) is not None}
    if not found and args.platform in ("auto", "tpu") and platforms.has_software("tpu"):
        found = _pod_membership()
    if missing := [flag(name) for name in EXPLICIT if found.get(name) is None]:
        raise UsageError(f"--distributed needs {', '.join(missing)}, unless it runs under srun or on a TPU pod")

    problems = []
    named, bind = found["coordinator_address"], environ.get(BIND_VARIABLE)
    if not (parts := addresses.split(named)):
        problems.append(f"--coordinator-address takes HOST:PORT, not {named!r}")
    if bind and not addresses.split(bind):
        problems.append(f"{BIND_VARIABLE} takes HOST:PORT, not {bind!r}")
    if not 0 <= found["process_id"] < found["num_processes"]:
        problems.append(f"--process-id {found['process_id']} must be from 0 to below --num-processes")
    if problems or not parts:
        raise UsageError(*problems)

    host, port = parts
    if addresses.hides_behind_loopback(host):
        host = _own_address(host, bind, peers=nodes[1:])
    if found["process_id"] == 0 and not bind:
        host = _address_to_listen_on(host, port)
    # Left to itself, JAX listens on every interface, and asks the cloud's metadata server where it is.
    return found | {
        "coordinator_address": addresses.endpoint(host, port),
        "coordinator_bind_address": bind or addresses.endpoint(host, port),
        "cluster_detection_method": "deactivate",
    }


def _own_address(name: str, bind: str | None, peers: list[str]) -> str:
    """Where the other hosts reach this one, which is the coordinator's. Every process here finds the same."""
    if bind and (parts := addresses.split(bind)):
        bound = addresses.resolve(parts[0])
        if bound and not addresses.is_wildcard(bound):
            return bound
    candidates = list(filter(None, map(addresses.facing, peers))) or addresses.outward()
    if len(candidates) > 1 and not bind:
        raise UsageError(
            f"{name} means loopback on this host, which has the addresses {', '.join(candidates)}. "
            "Give --coordinator-address the one at which the other hosts reach it"
        )
    return candidates[0] if candidates else name


def _address_to_listen_on(host: str, port: int) -> str:
    """Tried here, because JAX aborts the process if it cannot listen."""
    address = addresses.resolve(host)
    cannot = f"the coordinator cannot listen on {addresses.endpoint(host, port)}"
    if address is None:
        raise UsageError(f"{cannot}: there is no such host")
    if addresses.is_wildcard(address):
        raise UsageError(f"{cannot}, which is every interface. Name process 0's host, or set {BIND_VARIABLE}")
    try:
        socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET).close()
    except OSError as error:
        raise UsageError(
            f"{cannot}: {error.strerror}. --coordinator-address takes a free port on process 0's host; "
            f"behind a forwarded address, set {BIND_VARIABLE}"
        ) from None
    return address


def _pod_membership() -> dict[str, Any]:
    """JAX's own detection, asked first so that the coordinator's address is known before it listens."""
    try:
        found = ClusterEnv.auto_detect_unset_distributed_params(None, None, None, None, None, POD_SECONDS)
    except (OSError, RuntimeError, ValueError) as error:
        raise UsageError(f"--distributed: the TPU pod's hosts could not be found: {error}") from None
    return dict(zip((*EXPLICIT, "local_device_ids"), found, strict=True))


def _slurm_nodes(nodelist: str) -> Iterator[str]:
    """`a[08-09],b` is a08, a09 and b."""
    for group in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", nodelist):
        if not (bracketed := re.fullmatch(r"(.*?)\[(.*?)\](.*)", group)):
            yield group
            continue
        before, spans, after = bracketed.groups()
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", spans):
            for number in range(int(first), int(last or first) + 1):
                yield from _slurm_nodes(f"{before}{number:0{len(first)}}{after}")


def _slurm_membership(args: Settings, environ: Mapping[str, str], first_node: str) -> dict[str, Any]:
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
