"""The process that gives training commands their `--dry-run`. One serves many, since imports are most of the cost.

It reads a JSON list of `[algorithm, flags]`, and answers each with a line of JSON.
"""

import importlib
import io
import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout

from cleanjax.benchmark.plan.commands import SCRIPTS

BAD_USAGE = 2


def problems_with(algorithm: str, flags: Sequence[str]) -> list[str]:
    output = io.StringIO()
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(output):
            importlib.import_module(f"cleanjax.{SCRIPTS[algorithm]}").main([*flags, "--dry-run"])
    except SystemExit as stop:
        lines = output.getvalue().splitlines()
        if stop.code == BAD_USAGE:
            return [line.removeprefix("error: ") for line in lines if line.startswith("error: ")] or [" ".join(lines)]
        if stop.code:
            raise SystemExit(lines[-1] if lines else stop.code) from None
    return []


if __name__ == "__main__":
    for request in json.load(sys.stdin):
        # The line break parts the answer from whatever an emulator has printed.
        print(f"\n{json.dumps({'problems': problems_with(*request)})}", flush=True)
