"""Counts an update with every process's episodes, and decides from that alone whether the run goes on."""

import math
from dataclasses import replace
from typing import NamedTuple

from cleanjax.actors.episodes import WINDOW, Balance, Ended
from cleanjax.config.settings import Settings
from cleanjax.hardware import cluster
from cleanjax.storage.progress import Progress


class Wishes(NamedTuple):
    """The reasons to stop, or to save, that one process may have alone."""

    signal: int = 0
    by_callback: bool = False
    save: bool = False


def advance(
    progress: Progress, steps: int, seconds: float, ended: Ended, balance: Balance, wishes: Wishes
) -> tuple[Progress, Wishes]:
    """The same on every process, so that all stop after the same update."""
    reports = cluster.exchange({"seconds": seconds, "ended": ended, "balance": balance, "wishes": wishes})
    number, newest = Ended.of([report["ended"] for report in reports])
    balance = Balance.of(report["balance"] for report in reports)
    progress = replace(
        progress,
        update=progress.update + 1,
        global_step=progress.global_step + steps,
        wall_seconds=max(report["seconds"] for report in reports),
        episodes=progress.episodes + number,
        returns=(progress.returns + [episode.score for episode in newest])[-WINDOW:],
        lengths=(progress.lengths + [episode.length for episode in newest])[-WINDOW:],
        infos=(progress.infos + [episode.info for episode in newest if episode.info])[-WINDOW:],
        balanced_return=balance.mean,
        settled=balance.mean is not None and not balance.short,
    )
    return progress, Wishes(*map(max, zip(*(report["wishes"] for report in reports), strict=True)))


def stop_reason(args: Settings, progress: Progress, last_update: int, wishes: Wishes) -> str | None:
    if args.target_return is not None and _trusted_return(args, progress) >= args.target_return:
        return "target_reached"
    if progress.update >= last_update:
        return "completed"
    if progress.wall_seconds >= (args.train_for_seconds or math.inf):
        return "time_limit"
    return "interrupted" if wishes.signal else "stopped" if wishes.by_callback else None


def _trusted_return(args: Settings, progress: Progress) -> float:
    if args.eval_every:
        is_current = progress.evaluated_update == progress.update
        return progress.eval_return if is_current and progress.eval_return is not None else -math.inf
    if not progress.settled or progress.balanced_return is None or progress.episodic_return is None:
        return -math.inf
    return min(progress.balanced_return, progress.episodic_return)
