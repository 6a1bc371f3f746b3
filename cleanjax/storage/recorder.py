"""Process 0's duty: finds what to resume from, and keeps the folder's metrics, checkpoints and summary."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any

from cleanjax.atomic_files import write_atomically, write_json
from cleanjax.config.settings import Settings
from cleanjax.errors import RunError, UsageError
from cleanjax.evaluation import inference
from cleanjax.networks.agent import Agent
from cleanjax.rl.state import State
from cleanjax.run.display import Display
from cleanjax.storage import checkpoints
from cleanjax.storage.folder import RunFolder, read_config, read_summary
from cleanjax.storage.metrics import MetricsLog
from cleanjax.storage.progress import Progress


class Recorder:
    def __init__(self, args: Settings, config: dict[str, Any], display: Display) -> None:
        self._args, self._display = args, display
        self.folder = RunFolder(args, config, display.say)
        self._log: MetricsLog | None = None
        self._saver = ThreadPoolExecutor(1, thread_name_prefix="checkpoints")
        self._saving: Future[None] | None = None
        self._saved_at = time.monotonic()

    def find_start(self) -> dict[str, Any]:
        """The progress and arrays to resume, or the arrays of `--init-from`, or neither."""
        args, path = self._args, self.folder.path
        summary = read_summary(path)
        if checkpoint := checkpoints.load_newest(path, self._display.say):
            progress = checkpoint.progress
            if args.total_timesteps < progress.global_step:
                raise UsageError(
                    f"{path} has done {progress.global_step} steps, more than --total-timesteps "
                    f"{args.total_timesteps}; for a new, shorter run give another --run-dir or --exp-name"
                )
            # The time that went into an abandoned update counts too.
            seconds = max(progress.wall_seconds, summary.get("wall_seconds", 0))
            return {"progress": asdict(replace(progress, wall_seconds=seconds)), "arrays": checkpoint.arrays}
        if summary.get("updates") and summary["status"] != "failed":
            raise RunError(f"the checkpoints of {path} are gone; restore them, or give another --run-dir")
        if args.init_from is None:
            return {}
        read_config(args.init_from)
        if (checkpoint := checkpoints.load_newest(args.init_from, self._display.say)) is None:
            raise UsageError(f"--init-from {args.init_from} has no checkpoint yet")
        return {"arrays": checkpoint.arrays}

    def begin(self, progress: Progress, agent: Agent) -> None:
        """The first change to the folder, made only once it is certain that training starts."""
        path = self.folder.path
        if agent.own_encoder is not None:
            write_atomically(path / inference.OWN_NETWORK, inference.serialise(agent))
        self.folder.write_config(progress.update)
        checkpoints.set_aside_after(path, progress.update)
        (path / "summary.json").unlink(missing_ok=True)
        self._log = MetricsLog(self._args, path, self.folder.config, progress)

    def log(self, point: dict[str, float]) -> None:
        assert self._log is not None
        self._log.write(point)

    def save_if_due(self, state: State, progress: Progress) -> None:
        """In the background. No state is ever donated, so this one stays as it is."""
        if self._saving is not None and not self._saving.done():
            return
        if time.monotonic() - self._saved_at >= self._args.checkpoint_every_seconds:
            self.raise_if_saving_failed()
            self._saved_at = time.monotonic()
            self._saving = self._saver.submit(checkpoints.save, self.folder.path, state, progress)

    def raise_if_saving_failed(self) -> None:
        if self._saving is not None and self._saving.done():
            self._saving.result()

    def save(self, state: State, progress: Progress) -> None:
        self._saver.shutdown()
        self.raise_if_saving_failed()
        checkpoints.save(self.folder.path, state, progress)

    def summarise(self, status: str, state: State, progress: Progress, sps: float | None) -> None:
        summary = {
            "status": status,
            "global_step": progress.global_step,
            "updates": progress.update,
            "episodes": progress.episodes,
            "episodic_return": progress.episodic_return,
            "sps": sps,
            "wall_seconds": progress.wall_seconds,
            "params_sha256": checkpoints.params_sha256(state.policy.params),
        }
        try:
            write_json(self.folder.path / "summary.json", summary)
        finally:
            if self._log is not None:
                self._log.close(failed=status == "failed")
