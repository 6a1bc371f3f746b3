"""Errors whose message says it all, so that they are reported without a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class UsageError(Exception):
    """One or more problems with the command, each a sentence that names the cause. Exit status 2."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class RunError(Exception):
    """A failure that is not the command's fault. Exit status 1."""


@contextmanager
def exit_on_plain_error() -> Iterator[None]:
    try:
        yield
    except (UsageError, RunError) as error:
        for problem in getattr(error, "problems", [error]):
            print(f"error: {problem}", file=sys.stderr)
        raise SystemExit(2 if isinstance(error, UsageError) else 1) from None
