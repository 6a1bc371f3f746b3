"""`cleanjax resume`: finds the script that made a run, and has it go on."""

import importlib
import shlex
from collections.abc import Sequence
from pathlib import Path

from cleanjax.cli.flags import HELP
from cleanjax.errors import UsageError
from cleanjax.presets import SCRIPTS
from cleanjax.storage.folder import read_config

USAGE = """usage: cleanjax resume RUN_DIR [flags]

Goes on with a run, with the settings that it has stored, whatever today's defaults are. It takes the flags for
stopping, evaluation, devices and logs that `cleanjax ppo --help` lists. To extend a finished run, give a larger
--total-timesteps."""


def main(argv: Sequence[str]) -> None:
    if set(HELP) & set(argv):
        print(USAGE)
        return
    if not argv:
        raise UsageError("name the run's folder: cleanjax resume RUN_DIR [flags]")
    # The folder may also stand last.
    folder, *flags = [argv[-1], *argv[:-1]] if argv[0].startswith("--") else argv
    config = read_config(Path(folder).expanduser())
    if config.get("own_script") or config.get("own_network") or config["algorithm"] not in SCRIPTS.values():
        # A folder may be a stranger's, so it never chooses a file to run.
        script = f"{config['algorithm']}.py" if config.get("own_script", not config.get("own_network")) else "SCRIPT.py"
        raise UsageError(
            f"{folder} was trained by your own code, so run that: python {script} --resume {shlex.quote(folder)}, "
            "or cleanjax.train(..., resume=RUN_DIR)"
        )
    importlib.import_module(f"cleanjax.{config['algorithm']}").main([f"--resume={folder}", *flags])
