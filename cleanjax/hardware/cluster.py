"""The processes of one run: joining them, and the little that they say outside `pmap`."""

import os
import socket
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax.serialization import msgpack_restore, msgpack_serialize
from jax._src import distributed, xla_bridge
from jax._src.lib import _jax as jaxlib
from jax.experimental import multihost_utils
from jax.extend.backend import register_backend_factory

from cleanjax.config.settings import Settings, flag
from cleanjax.errors import RunError, UsageError
from cleanjax.hardware import addresses, platforms
from cleanjax.hardware.membership import EXPLICIT, membership

HEARTBEAT_SECONDS = 20
# A message is padded to this, or to a larger power of two, so that a few compiled programs carry them all.
BLOCK_BYTES = 16_384
LENGTH_BYTES = 8

# Set once cleanjax has joined others. A membership that the caller made is theirs to end.
_joined = threading.Event()


def join(args: Settings) -> tuple[int, int]:
    """The number of processes, and this one's among them."""
    if not args.distributed and (given := [flag(name) for name in EXPLICIT if getattr(args, name) is not None]):
        raise UsageError(f"{', '.join(given)}: add --distributed")
    with platforms.lock:
        if _joined.is_set() and jax.process_count() > 1:
            raise UsageError("this process has been part of a distributed run, and JAX joins once: start a new process")
        if not jax.distributed.is_initialized():
            if not args.distributed:
                return 1, 0
            _initialize(args)
        platforms.start(args.platform)
    if not args.distributed and jax.process_count() > 1:
        raise UsageError(f"JAX has joined {jax.process_count()} processes: add --distributed")
    if args.num_processes not in (None, jax.process_count()):
        raise UsageError(f"--num-processes {args.num_processes}: JAX has joined {jax.process_count()}")
    return jax.process_count(), jax.process_index()


def _initialize(args: Settings) -> None:
    found = membership(args, os.environ)
    if platforms.is_running():
        raise UsageError(
            "--distributed: JAX is already running in this process. "
            "Train before any other use of JAX, or call jax.distributed.initialize first"
        )
    try:
        jax.distributed.initialize(**found, heartbeat_timeout_seconds=HEARTBEAT_SECONDS)
    except (RuntimeError, ValueError) as error:
        raise UsageError(f"--distributed on --platform {args.platform}: {error}") from None
    _joined.set()
    _place_cpu_collectives(found["coordinator_address"])


def _place_cpu_collectives(coordinator: str) -> None:
    """Gloo would listen where this host's name resolves, which may be loopback. It must face the coordinator."""
    parts = addresses.split(coordinator)
    address = parts and addresses.facing(parts[0])
    named = addresses.resolve(socket.gethostname())
    if not address or jax.config.values["jax_cpu_collectives_implementation"] != "gloo":
        return
    if named is None or addresses.is_loopback(named) or addresses.is_loopback(address):

        def make_client() -> Any:
            assert distributed.global_state.client is not None
            gloo = jaxlib.make_gloo_tcp_collectives(distributed.global_state.client, hostname=address)
            return xla_bridge.make_cpu_client(gloo)

        register_backend_factory("cpu", make_client, fail_quietly=False)


def leave() -> None:
    """Waits for all, after which process 0 may take as long as it likes."""
    if _joined.is_set() and jax.process_count() > 1:
        jax.distributed.shutdown()


def exchange(message: dict[str, Any]) -> list[dict[str, Any]]:
    """Every process's `message`, in their order and bit for bit: numbers, strings, lists, dictionaries and arrays."""
    if jax.process_count() == 1:
        return [message]
    payload = _pack(message)
    stream = len(payload).to_bytes(LENGTH_BYTES) + payload
    received = _gather_block(stream[:BLOCK_BYTES], BLOCK_BYTES)
    ends = [LENGTH_BYTES + int.from_bytes(block[:LENGTH_BYTES].tobytes()) for block in received]
    if max(ends) > BLOCK_BYTES:
        received = _gather_block(stream, 1 << (max(ends) - 1).bit_length())
    return [msgpack_restore(each[LENGTH_BYTES:end].tobytes()) for each, end in zip(received, ends, strict=True)]


def _gather_block(stream: bytes, size: int) -> np.ndarray:
    return np.asarray(multihost_utils.process_allgather(np.frombuffer(stream.ljust(size, b"\0"), np.uint8)))


def _pack(message: dict[str, Any]) -> bytes:
    def copied(value: Any) -> Any:
        # Flax's own copy would sort the keys, and it refuses tuples.
        if isinstance(value, dict):
            return {key: copied(each) for key, each in value.items()}
        return [copied(each) for each in value] if isinstance(value, list | tuple) else value

    return msgpack_serialize(copied(message), in_place=True)


def from_first(make: Callable[[], Any]) -> Any:
    """What `make` returns on process 0, on every process: dictionaries, lists, arrays and scalars.

    If it raises a `UsageError` or a `RunError`, all of them do.
    """
    if jax.process_count() == 1:
        return make()
    payload = b""
    if jax.process_index() == 0:
        try:
            payload = _pack({"value": make()})
        except UsageError as error:
            payload = _pack({"problems": list(error.problems)})
        except RunError as error:
            payload = _pack({"failure": str(error)})
    size = exchange({"size": len(payload)})[0]["size"]
    shared = multihost_utils.broadcast_one_to_all(np.frombuffer(payload.ljust(size, b"\0"), np.uint8))
    answer = msgpack_restore(np.asarray(shared, np.uint8).tobytes())
    if "problems" in answer:
        raise UsageError(*answer["problems"])
    if "failure" in answer:
        raise RunError(answer["failure"])
    return answer["value"]


def refuse_together(problems: list[str], otherwise: str) -> None:
    """Raises on every process if any has problems. One that has none says `otherwise`."""
    if guilty := [process for process, each in enumerate(exchange({"refuses": bool(problems)})) if each["refuses"]]:
        raise UsageError(*problems or [f"process {guilty[0]} {otherwise}"])
