"""The local runner: keeps every slot busy until the runs are over, or a signal stops them."""

import signal
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence

from cleanjax.benchmark.plan.options import SweepOptions
from cleanjax.benchmark.plan.sweep_run import LaunchStatus, SweepRun
from cleanjax.benchmark.runners.attempt import RunAttempt
from cleanjax.benchmark.runners.board import Board
from cleanjax.benchmark.runners.signals import caught_signals
from cleanjax.benchmark.runners.slots import Slot, make_slots

SHORTEST_NAP, LONGEST_NAP = 0.001, 0.1


class Scheduler:
    def __init__(
        self,
        runs: Sequence[SweepRun],
        options: SweepOptions,
        board: Board,
        new_attempt: Callable[[SweepRun, Slot, SweepOptions], RunAttempt] = RunAttempt,
    ) -> None:
        self.options, self.board, self.new_attempt = options, board, new_attempt
        self.waiting = deque(runs)
        self.free_slots = deque(make_slots(options, len(runs)))
        self.active: list[RunAttempt] = []
        self.failures: Counter[SweepRun] = Counter()
        self.next_start = 0.0

    def work(self) -> int | None:
        """Returns the signal that cut the work short, if any."""
        with caught_signals() as signals:
            try:
                nap = SHORTEST_NAP
                while (self.waiting or self.active) and not signals:
                    # Both must be called: a slot that was just freed is filled at once.
                    busy = self.collect() | self.start_next()
                    self.board.refresh(attempt.run for attempt in self.active)
                    nap = SHORTEST_NAP if busy else min(nap * 1.3, LONGEST_NAP)
                    time.sleep(nap)
            finally:
                self.shut_down(signals)
        return signals[0] if signals else None

    def start_next(self) -> bool:
        if not self.waiting or not self.free_slots or time.monotonic() < self.next_start:
            return False
        run = self.waiting.popleft()
        attempt = self.new_attempt(run, self.free_slots[0], self.options)
        try:
            attempt.start()
        except OSError as error:
            run.add_to_log(f"cannot start: {error}")
            run.settle(LaunchStatus.FAILED)
        else:
            self.free_slots.popleft()
            self.active.append(attempt)
            self.next_start = time.monotonic() + self.options.pause_between
            run.save()
        self.board.changed(run)
        return True

    def collect(self) -> bool:
        ended = [attempt for attempt in self.active if attempt.has_ended()]
        for attempt in ended:
            self.active.remove(attempt)
            self.free_slots.append(attempt.slot)
            attempt.kill()
            attempt.record_outcome()
            self.board.changed(attempt.run)
        for run in (attempt.run for attempt in ended):
            if run.status is LaunchStatus.FAILED and self.failures[run] < self.options.retries:
                self.failures[run] += 1
                self.board.say(f"Retry {self.failures[run]} of {self.options.retries}: {run.name}")
                self.waiting.appendleft(run)
            elif run.status is LaunchStatus.TARGET_REACHED and self.options.stop_on_success:
                self.stop_family(run.family)
        return bool(ended)

    def stop_family(self, family: tuple[str, str | None]) -> None:
        self.waiting = deque(run for run in self.waiting if run.family != family)
        for attempt in self.active:
            if attempt.run.family == family:
                attempt.stop(LaunchStatus.STOPPED)

    def shut_down(self, signals: list[int]) -> None:
        """Lets every run save. All are ended before any is recorded, since the disk may be full."""
        for attempt in self.active:
            attempt.stop(LaunchStatus.INTERRUPTED, signal.SIGINT if signal.SIGINT in signals else signal.SIGTERM)
        if self.active:
            self.board.say(f"Waiting for {len(self.active)} running to save; Ctrl-C again ends them now.")
        while signals.count(signal.SIGINT) < 2 and [each for each in self.active if not each.has_ended()]:
            time.sleep(LONGEST_NAP)
        for attempt in self.active:
            attempt.kill()
        for attempt in self.active:
            attempt.record_outcome()
            self.board.changed(attempt.run)
