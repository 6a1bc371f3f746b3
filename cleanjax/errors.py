"""Errors whose message says it all, so that a command reports them without a traceback."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager


class UsageError(Exception):
    """One or more problems with the settings, each a sentence that names the cause. Exit status 2."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class RunError(Exception):
    """A failure that is not the settings' fault. Exit status 1."""


def explain(error: BaseException) -> str:
    """One line for each problem of ours, and the traceback of any other error."""
    if isinstance(error, UsageError | RunError):
        return "\n".join(f"error: {problem}" for problem in getattr(error, "problems", [error]))
    return "".join(traceback.format_exception(error)).rstrip()


def exit_status(error: BaseException) -> int:
    return 2 if isinstance(error, UsageError) else 1


@contextmanager
def exit_on_plain_error() -> Iterator[None]:
    try:
        yield
    except (UsageError, RunError) as error:
        print(explain(error), file=sys.stderr)
        raise SystemExit(exit_status(error)) from None
