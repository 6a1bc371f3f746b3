"""What runs in a worker process: its environments, and a guard that ends them if the trainer is killed."""

import atexit
import os
import pickle
import shutil
import signal
import sys
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from cleanjax.errors import RunError, UsageError
from cleanjax.process_tree import ProcessTree
from cleanjax.streams import forgiving_output

# How long the environments of a killed trainer get to close by themselves.
ORPHAN_SECONDS = 1.0


class WorkerError(RunError):
    """A worker process has ended, or an environment in it has raised, with its traceback as the message."""


def main() -> None:
    # SLURM signals every process of a job. The trainer must save first, and then ends its workers.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    connection, folder = Connection(int(sys.argv[1])), sys.argv[2]
    # A simulator that kept it open would hide this process's death from the trainer.
    os.set_inheritable(connection.fileno(), False)
    del sys.argv[1:]
    tree = ProcessTree(os.getpid())
    # A process, since no thread runs while an environment is stuck holding the GIL.
    if not (guard := os.fork()):
        connection.close()
        _guard(tree, folder)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if folder:
        os.chdir(folder)
    with forgiving_output():
        try:
            _serve(connection)
        except EOFError, ConnectionError:
            os.waitpid(guard, 0)
    atexit.register(_dismiss, guard)


def _guard(tree: ProcessTree, folder: str) -> NoReturn:
    try:
        os.read(0, 1)
        tree.survivors()
        time.sleep(ORPHAN_SECONDS)
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        tree.kill()
    finally:
        os._exit(1)


def _dismiss(guard: int) -> None:
    with suppress(OSError):
        os.kill(guard, signal.SIGKILL)
        os.waitpid(guard, 0)


def _serve(connection: Connection) -> None:
    """Answers each message: first the description, then actions or a call on its batch. None asks it to close."""
    batch = None
    try:
        while (message := connection.recv()) is not None:
            try:
                if batch is None:
                    batch = _open(*message)
                elif not callable(message):
                    batch.send(message)
                answer = message(batch) if callable(message) else batch.recv()
            except UsageError as error:
                answer = UsageError(*error.problems)
            except RunError as error:
                answer = WorkerError(str(error))
            except Exception:
                answer = WorkerError(f"in an environment's worker:\n{traceback.format_exc()}")
            connection.send(answer)
        connection.send(None)
    finally:
        if batch is not None:
            batch.close()


def _open(description: bytes, seeds: list[int]) -> Any:
    # Not at the top: the guard is forked before NumPy starts its threads.
    from cleanjax.envs.in_thread import InThreadBatch

    try:
        spec = pickle.loads(description)
    except (ImportError, AttributeError) as error:
        raise UsageError(
            f"a worker process cannot load the environment ({error}); "
            "put its module on sys.path, or use --env-workers 0"
        ) from None
    return InThreadBatch(spec, seeds)
