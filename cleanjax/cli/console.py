"""The `cleanjax` command. It imports only the part that is asked for, so that help is instant."""

import importlib
import sys
from collections.abc import Sequence

from cleanjax.cli import process
from cleanjax.errors import UsageError

COMMANDS = {
    "ppo": ("ppo_impala_atari:main", "Train with PPO."),
    "impala": ("impala_atari:main", "Train with IMPALA."),
    "appo": ("appo_atari:main", "Train with APPO."),
    "resume": ("cli.resume_command:main", "Resume or extend a run, with the settings that it has stored."),
    "eval": ("cli.policy_commands:eval_command", "Evaluate a run's policy."),
    "record": ("cli.policy_commands:record_command", "Record a video of a run's policy."),
    "export": ("cli.policy_commands:export_command", "Write a run's policy as one file, for JAX or ONNX."),
    "benchmark": ("benchmark.launcher:main", "Run seeds and sweeps, here or on SLURM."),
    "report": ("benchmark.report:main", "Make tables and curves from run folders."),
}


def main(argv: Sequence[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("--help", "-h", "help"):
        rows = "\n".join(f"  {command:<11}{summary}" for command, (_, summary) in COMMANDS.items())
        print(f"usage: cleanjax COMMAND [--help] ...\n\n{rows}")
        return
    with process.command():
        if name not in COMMANDS:
            raise UsageError(f"{name!r} is not a command; try {', '.join(COMMANDS)}")
        module, _, function = COMMANDS[name][0].partition(":")
        getattr(importlib.import_module(f"cleanjax.{module}"), function)(rest)
    sys.exit()
