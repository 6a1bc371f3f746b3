"""One run from its request to its result. A command and a call from Python both come this way."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from cleanjax.hardware import cluster
from cleanjax.run.configure import Plan, configure
from cleanjax.run.display import Display
from cleanjax.run.ending import Ending
from cleanjax.run.evaluator import Evaluator
from cleanjax.run.identify import new_config, refuse_other_peers
from cleanjax.run.journal import Journal
from cleanjax.run.request import Request, Script
from cleanjax.run.run import Run
from cleanjax.run.start import Start
from cleanjax.run.watchdog import Watchdog
from cleanjax.storage.recorder import Recorder


@contextmanager
def running(script: Script, request: Request) -> Iterator[Run]:
    """On leaving, the run is saved. Then `request` has its result, or this raises what ended it."""
    plan = configure(script, request)
    args, recorder, journal = plan.args, None, None
    display, watchdog = Display(quiet=args.quiet or plan.layout.process > 0), Watchdog(args.stall_timeout)
    config = new_config(plan, script, request.command)
    refuse_other_peers(config)
    with ExitStack() as stack:
        # JAX installs a handler of its own when it joins other processes, so ours come after that.
        stack.enter_context(request.signals.noted())

        def open_folder() -> None:
            nonlocal recorder
            # Nobody can tell whether a Python object has changed, so only a command looks for its earlier self.
            recorder = Recorder(args, config, may_find=request.command is not None, say=display.say)
            stack.callback(recorder.close)

        cluster.from_first(open_folder)
        start = Start(plan, config, recorder, display.say)
        if recorder is not None:
            evaluator = Evaluator(args, plan.eval_env, start.policy_of, watchdog.fail) if plan.eval_env else None
            journal = Journal(args, recorder, evaluator)
            watchdog.checks.append(recorder.raise_if_saving_failed)
        run = Run(plan, request, start, journal, watchdog, display)
        ending = Ending(run, plan, start, journal, watchdog, display)
        _introduce(plan, start, display)

        watchdog.on_stuck = lambda: ending.conclude(stuck=True)
        watchdog.start()
        try:
            yield run
        except BaseException as cause:
            ending.note(cause)
        if error := ending.conclude():
            raise error


def _introduce(plan: Plan, start: Start, display: Display) -> None:
    env, progress = plan.env, start.progress
    if start.folder is None or start.finished_before:
        return
    display.also_write_to(start.folder / "train.log")
    for note in plan.notes:
        display.say(f"warning: {note}")
    if progress.update:
        doing = "Writing what was left" if start.status else "Resuming"
        display.say(f"{doing} after update {progress.update}, step {progress.global_step:,}")
    display.say(f"Environment: {env.env_id} ({env.backend}, {env.family} defaults) {env.protocol}".strip())
    for line in env.reading():
        display.say(f"  {line}")
    if critics_own := [part.name for part in env.spaces.observation if not plan.args.actor_sees(part)]:
        display.say(f"  Only the critic sees {', '.join(critics_own)}")
    display.say(
        f"{plan.last_update:,} updates of {plan.layout.columns} x {plan.args.num_steps} steps, in {start.folder}"
    )
