"""Printing that cannot fail: a closed terminal or pipe must not end a run."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO


class ForgivingStream:
    """Drops what its reader is no longer there for, and escapes what its encoding cannot hold."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        encoding = getattr(self._stream, "encoding", None) or "utf-8"
        with suppress(OSError, ValueError):
            if self._stream is not None:
                self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        with suppress(OSError, ValueError):
            if self._stream is not None:
                self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def forgiving_output() -> Iterator[None]:
    """Covers every `print`, the environment's too. It changes the whole process, so it is not for a library."""
    originals = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = (stream and ForgivingStream(stream) for stream in originals)
    try:
        yield
    finally:
        sys.stdout, sys.stderr = originals
        for stream in filter(None, originals):
            try:
                stream.flush()
            except OSError:
                # Python flushes once more as it exits, and a failure there would change the exit status.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
