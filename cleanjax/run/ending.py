"""How a run ends, whatever ends it: the checkpoint first, then every output that was asked for, then the summary."""

import signal
import threading
from collections.abc import Callable
from dataclasses import replace

from cleanjax.errors import RunError, explain
from cleanjax.evaluation.publishing import write_outputs
from cleanjax.hardware import cluster
from cleanjax.run.configure import Plan
from cleanjax.run.display import Display, verdict
from cleanjax.run.journal import Journal
from cleanjax.run.request import Result
from cleanjax.run.run import Run, Stop
from cleanjax.run.signals import Interrupted
from cleanjax.run.start import Start
from cleanjax.run.watchdog import Watchdog
from cleanjax.storage.folder import FINISHED
from cleanjax.storage.progress import Progress, Snapshot


class Ending:
    """Concludes a run once: from its own thread, or from the watchdog if that thread is stuck."""

    def __init__(
        self, run: Run, plan: Plan, start: Start, journal: Journal | None, watchdog: Watchdog, display: Display
    ) -> None:
        self._run, self._plan, self._start, self._journal = run, plan, start, journal
        self._watchdog, self._display = watchdog, display
        self._lock, self._done = threading.Lock(), False
        self._error: BaseException | None = None

    def note(self, error: BaseException) -> None:
        """Takes whatever has cut some work short."""
        run, watchdog = self._run, self._watchdog
        if isinstance(error, KeyboardInterrupt if self._plan.layout.processes == 1 else Interrupted):
            run.status, run.signal = "interrupted", getattr(error, "number", signal.SIGINT)
        elif not isinstance(error, Stop):
            watchdog.fail(error)

    def conclude(self, stuck: bool = False) -> BaseException | None:
        """Returns what the caller is to raise."""
        self._watchdog.on_stuck = self._watchdog.peer_timeout = None
        with self._lock:
            if not self._done:
                self._done, self._error = True, self._conclude(stuck)
            return self._error

    def _conclude(self, stuck: bool) -> BaseException | None:
        run, watchdog, journal = self._run, self._watchdog, self._journal
        # A script may leave its loop by itself.
        run.status = run.status or "stopped"
        for thread in watchdog.threads:
            if not (journal and thread is journal.evaluator and self._is_sound):
                thread.cancel()
        for step in (self._save, self._flush, self._leave, self._display.close, self._finish, self._summarise):
            self._attempt(step)
        watchdog.stop()
        error = self._translated(watchdog.error) if watchdog.error else None
        if journal and (metrics := journal.recorder.metrics):
            self._attempt(lambda: metrics.close(failed=error is not None))
        self._announce(error)

        threads_left = [thread for thread in watchdog.threads if not thread.has_left()]
        if not stuck:
            run.cleanup.close()
        if error is None and run.status == "interrupted":
            error = Interrupted(run.signal)
        # Python's shutdown may abort under a thread that is still running, and waits minutes for lost peers.
        peers_lost = watchdog.error is not None and self._plan.layout.processes > 1
        if error is not None and (stuck or threads_left or peers_lost) and run.request.last_resort:
            run.request.last_resort(error)
        return error

    @property
    def _is_sound(self) -> bool:
        return self._watchdog.error is None and self._run.status in FINISHED

    def _attempt(self, step: Callable[[], object]) -> None:
        """No step's failure keeps the later ones from their work."""
        try:
            step()
        except BaseException as error:
            self.note(error)
            if isinstance(error, Exception) and str(error) != str(self._watchdog.error):
                self._display.complain(explain(error))

    def _final_progress(self) -> Progress:
        assert self._run.completed is not None
        progress = self._run.completed[1]
        return progress if self._start.finished_before else replace(progress, wall_seconds=self._run.wall_seconds)

    def _save(self) -> None:
        completed, journal = self._run.completed, self._journal
        # Without the environments of a lost process, only the checkpoint before can go on bit for bit.
        if self._plan.env.on_device and self._run.bookmark is None and self._watchdog.error is not None:
            return
        if journal and journal.recorder.metrics and completed and completed[1].update:
            journal.recorder.save(journal.keepsake(completed[0], self._final_progress(), self._run.bookmark))

    def _flush(self) -> None:
        if self._journal:
            self._journal.flush()

    def _leave(self) -> None:
        if self._watchdog.error is None:
            cluster.leave()

    def _finish(self) -> None:
        run, journal = self._run, self._journal
        if not (self._is_sound and run.completed):
            return
        if journal and journal.evaluator and not self._start.finished_before and run.progress.update:
            with run.request.signals.at_once():
                run.evaluate(wait=True)
            self._save()
        progress = self._final_progress()
        policy = self._start.policy_of(Snapshot(progress, run.completed[0].policy))
        if journal and progress.update:
            with run.request.signals.at_once():
                write_outputs(run.args, policy, self._plan.env, journal.recorder.path, self._display.say)
        assert run.status is not None
        run.request.result = Result(
            self._start.folder, run.status, progress.global_step, progress.episodic_return, progress.eval_return, policy
        )

    def _summarise(self) -> None:
        run, journal = self._run, self._journal
        if journal and journal.recorder.metrics and run.completed:
            status = "failed" if self._watchdog.error is not None else str(run.status)
            journal.recorder.summarise(status, run.completed[0], self._final_progress())

    def _announce(self, error: BaseException | None) -> None:
        run, display, folder = self._run, self._display, self._start.folder
        if self._watchdog.stacks:
            display.complain(self._watchdog.stacks)
        if error is not None:
            display.note(explain(error))
        elif run.completed:
            display.say(verdict(str(run.status), self._final_progress(), self._start.finished_before))
            how = "The same command goes on from" if run.request.command is not None else "To go on, pass resume= with"
            display.say(f"{how if run.status == 'interrupted' else 'See'} {folder}")

    def _translated(self, error: BaseException) -> BaseException:
        """JAX's errors that have a plain cause."""
        text = str(error)
        if self._plan.layout.processes > 1 and "Gloo" in text:
            plain = RunError(f"another process of this run has ended or cannot be reached ({text})")
        elif text.startswith("RESOURCE_EXHAUSTED"):
            remedy = "Raise --gradient-accumulation-steps, or lower --num-envs, --num-steps or the network's sizes"
            plain = RunError(f"{text.splitlines()[0]} {remedy}")
        else:
            return error
        plain.__cause__ = error
        return plain
