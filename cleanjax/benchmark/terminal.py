"""What the sweep and report commands owe their caller: plain errors, and outcomes that no terminal can change."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from cleanjax.errors import RunError, exit_on_plain_error
from cleanjax.streams import forgiving_output


@contextmanager
def plain_exit() -> Iterator[None]:
    with forgiving_output(), exit_on_plain_error():
        try:
            yield
        except KeyboardInterrupt:
            raise SystemExit(128 + signal.SIGINT) from None
        except OSError as error:  # A full disk, or a folder that is not the user's.
            raise RunError(str(error)) from None
