"""The child process behind `Tracker`, run by its path. It reads lines of JSON: the run, points, an exit code.

It answers once, with `next_step` or `error`, and exits with 0 only if the run was finished.
"""

import json
import os
import signal
import sys
from typing import Any

FINISH_SECONDS = 30


def main() -> None:
    # wandb's service inherits the standard streams, and must not hold the pipes open once this process has died.
    lines, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    for standard in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), standard)
    try:
        run = _open(**json.loads(lines.readline()))
    except Exception as error:
        print(json.dumps({"error": str(error).strip().rstrip(".")}), file=answers, flush=True)
        return
    print(json.dumps({"next_step": run.step, "url": run.url}), file=answers, flush=True)
    # Lines that end with no exit code come from a trainer that was killed.
    exit_code = 1
    for message in map(json.loads, lines):
        if "exit_code" in message:
            exit_code = message["exit_code"]
            break
        run.log(message["point"], step=message["step"], commit=True)
    signal.alarm(FINISH_SECONDS)
    run.finish(exit_code=exit_code)


def _open(run: dict[str, Any], argv: list[str]) -> Any:
    # The run's page shows the trainer's command and its use of the machine, not this process's.
    sys.argv = argv
    import wandb

    settings = wandb.Settings(console="off", program=argv[0] or None, x_stats_pid=os.getppid())
    opened = wandb.init(**run, resume="allow", allow_val_change=True, settings=settings)
    opened.define_metric("*", step_metric="global_step")
    return opened


if __name__ == "__main__":
    try:
        main()
    except Exception:
        # wandb's exit hooks would wait for a service that is gone.
        os._exit(1)
