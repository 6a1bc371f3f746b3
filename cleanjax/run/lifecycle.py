"""How a run starts and how it ends, whatever ends it."""

import inspect
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from cleanjax.config.settings import Settings
from cleanjax.envs.workers import WorkerError
from cleanjax.errors import RunError, UsageError, exit_on_plain_error
from cleanjax.hardware import cluster, devices
from cleanjax.networks.actor_critic import EncoderFactory
from cleanjax.networks.agent import Agent
from cleanjax.provenance import code_hash, source_files
from cleanjax.run.configure import configure
from cleanjax.run.display import Display
from cleanjax.run.run import Run, Stop
from cleanjax.run.watchdog import Watchdog, exit_now
from cleanjax.storage import folder
from cleanjax.storage.recorder import Recorder

S = TypeVar("S", bound=Settings)

# SLURM sends SIGUSR1 ahead of a job's time limit.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
# Besides what is learned, all processes must agree on these.
SHARED = (
    "total_timesteps",
    "train_for_seconds",
    "target_return",
    "gradient_accumulation_steps",
)


@contextmanager
def start_run(
    args_class: type[S],
    argv: Sequence[str] | None,
    *,
    defaults: str,
    script: str,
    encoder: EncoderFactory | None = None,
) -> Iterator[Run[S]]:
    """Reads the flags and opens the run. On leaving, saves it, and exits unless it finished.

    `defaults` names the algorithm whose defaults and presets apply. `script` is the caller's `__file__`,
    whose text is part of the run's identity. `encoder` replaces the built-in one.
    """
    started, argv = time.monotonic(), list(sys.argv[1:] if argv is None else argv)
    with exit_on_plain_error(), ExitStack() as stack:
        try:
            args, env, layout = configure(args_class, defaults, argv)
        except KeyboardInterrupt:
            raise SystemExit(128 + signal.SIGINT) from None
        display = Display(silent=layout.process > 0)
        agent = Agent(args, env.spaces, encoder, devices.arithmetic(args.precision))
        watchdog = Watchdog(args.stall_timeout, lambda: _tick(run), lambda: exit_now(ending.conclude()))
        run = Run(args, env, layout, agent, display, watchdog, started)
        ending = Ending(run)
        # JAX installs a handler of its own when it joins other processes, so ours come after that.
        stack.enter_context(_noting_signals(run))
        _open(run, Path(script), argv, stack)
        watchdog.start()
        try:
            yield run
        except Stop:
            pass
        except BaseException as error:
            watchdog.fail(error)
        status = ending.conclude()
        if watchdog.threads_left or (layout.processes > 1 and watchdog.error is not None):
            exit_now(status)
        if status:
            raise SystemExit(status)


def _open(run: Run, script: Path, argv: list[str], stack: ExitStack) -> None:
    args, env, display = run.args, run.env, run.display
    encoder = getattr(run.agent.own_encoder, "func", run.agent.own_encoder)
    sources = [env.source_file, getattr(inspect.getmodule(encoder), "__file__", None)]
    code = code_hash(source_files([script, *(Path(source) for source in sources if source)]))
    config = folder.new_config(args, env, script, [script.name, *argv], code)
    config["own_network"] = run.agent.own_encoder is not None

    ours = folder.learned(config["settings"]) | {name: config["settings"][name] for name in SHARED}
    ours |= {
        "learner_device_ids": f"{len(args.learner_device_ids)} devices",
        "init_from": args.init_from is not None,
    }
    first = cluster.from_first(lambda: {"settings": ours, "code": code})
    problems = folder.differences(first["settings"], ours)
    problems += ["its script or package is another"] if first["code"] != code else []
    cluster.refuse_together([f"process 0 differs: {each}" for each in problems], "has other settings or code")

    def open_folder() -> None:
        run.recorder = Recorder(args, config, display)
        stack.callback(run.recorder.folder.close)

    cluster.from_first(open_folder)
    run.find_start()
    if run.folder and run.status is None:
        display.also_write_to(run.folder / "train.log")
        display.say(devices.summary(args))
        display.say(f"Environment: {env.env_id} ({env.backend}, {env.family} defaults) {env.protocol}".strip())
        display.say(f"{run.last_update:,} updates of {run.layout.columns} x {args.num_steps} steps, in {run.folder}")


def _tick(run: Run) -> None:
    if run.recorder:
        run.recorder.raise_if_saving_failed()
    if run.status is None:
        run.display.show(run.progress, run.last_update * run.layout.batch_size, run.sps, run.phase)


@contextmanager
def _noting_signals(run: Run) -> Iterator[None]:
    def note(number: int, _: Any) -> None:
        run.signal = run.signal or number

    previous = {number: signal.signal(number, note) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


class Ending:
    """Concludes a run once: from the main thread, or from the watchdog if the main thread is stuck."""

    def __init__(self, run: Run) -> None:
        self._run, self._lock = run, threading.Lock()
        self._exit_status: int | None = None
        self._reported: BaseException | None = None

    def conclude(self) -> int:
        with self._lock:
            if self._exit_status is None:
                self._exit_status = self._conclude()
            return self._exit_status

    def _conclude(self) -> int:
        run, watchdog = self._run, self._run.watchdog
        watchdog.stop()
        run.display.close()
        self._report(watchdog.error)
        for step in (self._save, self._leave, run.cleanup.close, self._summarise):
            try:
                step()
            except Exception as error:
                watchdog.fail(error)
                self._report(error)
        if watchdog.error is not None:
            return 2 if isinstance(watchdog.error, UsageError) else 1
        return 128 + run.signal if run.status == "interrupted" else 0

    def _leave(self) -> None:
        if self._run.watchdog.error is None:
            cluster.leave()

    def _save(self) -> None:
        run = self._run
        if run.recorder and run.completed and run.completed[1].update:
            run.recorder.save(run.completed[0], run.final_progress())
            run.flush_log()

    def _summarise(self) -> None:
        run = self._run
        if run.recorder is None:
            return
        status = "failed" if run.watchdog.error is not None else run.status or "interrupted"
        progress = run.progress
        if run.completed:
            progress = run.final_progress()
            run.recorder.summarise(status, run.completed[0], progress, run.sps)
        if status != "failed":
            verdict = status.replace("_", " ").capitalize() + ("" if run.completed else " already")
            run.display.conclude(verdict, progress, run.sps)
            run.display.say(
                f"The same command goes on from {run.folder}" if status == "interrupted" else f"See {run.folder}"
            )

    def _report(self, error: BaseException | None) -> None:
        if error is None or error is self._reported:
            return
        self._reported = error
        plain = isinstance(error, RunError | UsageError | WorkerError)
        text = f"error: {error}" if plain else "".join(traceback.format_exception(error)).rstrip()
        if self._run.layout.processes > 1 and "Gloo" in str(error):
            text = f"error: another process of this run has ended or cannot be reached ({error})"
        elif str(error).startswith("RESOURCE_EXHAUSTED"):
            text = (
                f"error: {str(error).splitlines()[0]} Raise --gradient-accumulation-steps, or lower --num-envs, "
                "--num-steps or the network's sizes"
            )
        print(text, file=sys.stderr, flush=True)
        self._run.display.note(text)
