"""What a command does to its whole process, and a library must not."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from cleanjax.errors import exit_status, explain
from cleanjax.provenance import PACKAGE
from cleanjax.streams import forgiving_output


@contextmanager
def command() -> Iterator[None]:
    """Turns whatever ends it into a message and an exit status, whether or not anybody still reads."""
    # The user's modules are in the working directory. A script that is run by its path has put the package first.
    here = str(Path.cwd())
    sys.path[:] = [here, *(entry for entry in sys.path if entry != here and Path(entry).resolve() != PACKAGE)]
    with forgiving_output():
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            raise SystemExit(_report(error)) from None


def exit_now(error: BaseException) -> NoReturn:
    """Without Python's shutdown, and without leaving a process behind."""
    import psutil

    status = _report(error)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os._exit(status)


def _report(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        return 128 + getattr(error, "number", signal.SIGINT)
    print(explain(error), file=sys.stderr, flush=True)
    return exit_status(error)
