"""Process 0's duty: finds what to resume from, and keeps the folder's metrics, checkpoints and summary."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from cleanjax.atomic_files import write_atomically, write_json
from cleanjax.config.settings import Settings
from cleanjax.errors import RunError, UsageError
from cleanjax.rl.arrays import params_sha256
from cleanjax.rl.state import State
from cleanjax.storage import checkpoints, folder, identity
from cleanjax.storage.bookmark import Bookmark
from cleanjax.storage.checkpoints import Checkpoint
from cleanjax.storage.metrics import MetricsLog
from cleanjax.storage.progress import Progress, Rank, Snapshot
from cleanjax.storage.tracker import Tracker


class Keepsake(NamedTuple):
    """All that a save keeps. No state is ever donated, so it can be saved from any thread at any time."""

    state: State
    progress: Progress
    best: tuple[Snapshot, Rank] | None
    evaluating: Snapshot | None
    bookmark: Bookmark | None


class Recorder:
    def __init__(self, args: Settings, config: identity.Config, may_find: bool, say: Callable[[str], None]) -> None:
        """Holds the folder's lock until `close`."""
        self._args, self._say = args, say
        self.path, self._lock, self._stored = identity.claim(args, config, may_find, say)
        self.config = config
        self.metrics: MetricsLog | None = None
        self._saver = ThreadPoolExecutor(1, thread_name_prefix="checkpoints")
        self._saving: Future[None] | None = None
        self._saved_at = time.monotonic()
        self._saved_rank: Rank | None = None

    def find_start(self) -> Checkpoint | None:
        """The checkpoint to resume; or the arrays of `--init-from`, with no progress."""
        args, path = self._args, self.path
        summary = folder.read_summary(path)
        if checkpoint := checkpoints.load_newest(path, self._say):
            progress = checkpoint.progress
            if args.total_timesteps < progress.global_step:
                raise UsageError(
                    f"{path} has done {progress.global_step} steps, more than --total-timesteps "
                    f"{args.total_timesteps}; for a new, shorter run give another --run-dir"
                )
            # The time that went into an abandoned update counts too.
            seconds = max(progress.wall_seconds, summary.get("wall_seconds", 0))
            return checkpoint._replace(progress=replace(progress, wall_seconds=seconds))
        if summary.get("updates") and summary["status"] != "failed":
            raise RunError(f"the checkpoints of {path} are gone; restore them, or give another --run-dir")
        if (source := args.init_from) is None:
            return None
        if problems := identity.stored_differences(folder.read_config(source), self.config, args, identity.INHERITED):
            raise UsageError(*(f"--init-from {source} has another network: {problem}" for problem in problems))
        if (checkpoint := checkpoints.load_newest(source, self._say)) is None:
            raise UsageError(f"--init-from {source} has no checkpoint yet")
        return Checkpoint(Progress(), checkpoint.arrays, None)

    def finished_as(self, progress: Progress) -> str | None:
        """The stored summary's status, if that still describes the checkpoint and the same budget."""
        summary, stored = folder.read_summary(self.path), self._stored
        if stored is None or summary.get("updates") != progress.update or summary.get("status") not in folder.FINISHED:
            return None
        same_budget = not identity.differences(stored["settings"], self.config["settings"], identity.BUDGET)
        return summary["status"] if same_budget and summary["status"] != "stopped" else None

    def begin(self, progress: Progress, own_network: bytes | None) -> None:
        """The first change to the folder, made only once it is certain that there is work to do."""
        args, path, tracker = self._args, self.path, None
        if self._stored:
            self.config = identity.continued(self._stored, self.config, progress.update)
        if args.track:
            tracker = Tracker(
                project=args.wandb_project_name,
                entity=args.wandb_entity,
                run_id=self.config["tracker_id"],
                name=path.name,
                folder=path,
                config=self.config["settings"] | {"exp_name": args.exp_name or self.config["algorithm"]},
                warn=self._say,
            )
            if tracker.url:
                self._say(f"Tracked at {tracker.url}")
        if own_network is None:
            (path / folder.OWN_NETWORK).unlink(missing_ok=True)
        else:
            write_atomically(path / folder.OWN_NETWORK, own_network)
        (path / folder.SUMMARY).unlink(missing_ok=True)
        write_json(path / folder.CONFIG, self.config)
        checkpoints.set_aside_after(path, progress.update)
        self.metrics = MetricsLog(path, progress, tracker)

    def is_due(self) -> bool:
        idle = self._saving is None or self._saving.done()
        return idle and time.monotonic() - self._saved_at >= self._args.checkpoint_every_seconds

    def save_in_background(self, keepsake: Keepsake) -> None:
        self.raise_if_saving_failed()
        self._saved_at = time.monotonic()
        self._saving = self._saver.submit(self._save, keepsake)

    def raise_if_saving_failed(self) -> None:
        if self._saving is not None and self._saving.done():
            self._saving.result()

    def save(self, keepsake: Keepsake) -> None:
        """Also after a save in the background has failed: there may be room again."""
        self._saver.shutdown()
        self._saving = None
        self._save(keepsake)

    def summarise(self, status: str, state: State, progress: Progress) -> None:
        summary = {
            "status": status,
            "global_step": progress.global_step,
            "updates": progress.update,
            "episodes": progress.episodes,
            "episodic_return": progress.episodic_return,
            "balanced_return": progress.balanced_return,
            **({"eval_return": progress.eval_return} if self._args.eval_every else {}),
            "sps": progress.sps,
            "wall_seconds": progress.wall_seconds,
            "params_sha256": params_sha256(state.policy.params),
        }
        write_json(self.path / folder.SUMMARY, summary)

    def close(self) -> None:
        self._saver.shutdown()
        self._lock.release()

    def _save(self, keepsake: Keepsake) -> None:
        state, progress, best, evaluating, bookmark = keepsake
        # The best goes first, so that no checkpoint is ever past a best policy that is lost.
        if best is not None and best[1] != self._saved_rank:
            checkpoints.save_best(self.path, *best)
            self._saved_rank = best[1]
        if not (self.path / "checkpoints" / str(progress.update)).exists():
            folder.set_exports_aside(self.path, progress.update)
            checkpoints.save(self.path, state, progress, evaluating, bookmark)
