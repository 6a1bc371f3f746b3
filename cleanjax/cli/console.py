"""The `cleanjax` command. It imports only the part that is asked for, so that help is instant."""

import importlib
import sys
from collections.abc import Sequence

from cleanjax.errors import UsageError, exit_on_plain_error

COMMANDS = {
    "ppo": ("ppo_impala_atari:main", "Train with PPO."),
    "impala": ("impala_atari:main", "Train with IMPALA."),
    "appo": ("appo_atari:main", "Train with APPO."),
    "eval": ("cli.policy_commands:eval_command", "Score a run's policy."),
    "record": ("cli.policy_commands:record_command", "Film a run's policy."),
    "export": ("cli.policy_commands:export_command", "Write a run's policy as one file that needs only JAX."),
    "benchmark": ("benchmark.launcher:main", "Run seeds and sweeps, here or on SLURM."),
    "report": ("benchmark.report:main", "Make tables and curves from run folders."),
}


def main(argv: Sequence[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("--help", "-h", "help"):
        rows = "\n".join(f"  {command:<11}{summary}" for command, (_, summary) in COMMANDS.items())
        print(f"usage: cleanjax COMMAND [--help] ...\n\n{rows}")
        return
    with exit_on_plain_error():
        if name not in COMMANDS:
            raise UsageError(f"{name!r} is not a command; try {', '.join(COMMANDS)}")
        module, _, function = COMMANDS[name][0].partition(":")
        try:
            sys.exit(getattr(importlib.import_module(f"cleanjax.{module}"), function)(rest))
        except KeyboardInterrupt:
            sys.exit(130)
