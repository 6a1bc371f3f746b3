"""A training script as a command: its flags become a request, and the way that it ends an exit status."""

import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cleanjax import presets
from cleanjax.cli import process
from cleanjax.cli.flags import HELP, parse_flags
from cleanjax.run.configure import check_only, resolve
from cleanjax.run.request import Request, Script
from cleanjax.run.signals import STOP_SIGNALS, Signals


@contextmanager
def as_command(script: Script, argv: Sequence[str] | None) -> Iterator[Request]:
    words = list(sys.argv[1:] if argv is None else argv)
    with process.command():
        # nohup ignores SIGHUP so that the command goes on.
        heeded = [n for n in STOP_SIGNALS if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
        request = Request(parse_flags(script.args_class, words), Signals(heeded), words, last_resort=process.exit_now)
        if set(HELP) & set(words):
            from cleanjax.cli.help import show_help

            args, env, _ = resolve(script, request)
            suited = ", ".join(presets.suited(script.defaults, env.family if env else None))
            listed = f" Its presets are: {suited}." if suited else ""
            show_help(args, f"{type(args).__doc__}\n\nThe defaults shown are for {args.env_id}.{listed}")
        if request.settings.get("dry_run"):
            layout = check_only(script, request)
            print(f"The settings are sound: rollouts of {layout.columns} x {layout.args.num_steps} steps.")
            raise SystemExit(0)
        yield request
