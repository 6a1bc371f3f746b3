"""The signals that ask a launcher to stop."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)


@contextmanager
def caught_signals() -> Iterator[list[int]]:
    received: list[int] = []
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    handlers = {
        signum: signal.signal(signum, lambda signum, _: received.append(signum))
        for signum in STOP_SIGNALS
        if not (signum is signal.SIGHUP and under_nohup)
    }
    try:
        yield received
    finally:
        for signum, handler in handlers.items():
            signal.signal(signum, handler)
