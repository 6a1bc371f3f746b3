"""`cleanjax eval`, `cleanjax record` and `cleanjax export`."""

import json
import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

import jax
import tyro

from cleanjax.cli.flags import TABLE_HELP, parse_flags
from cleanjax.config.settings import flag
from cleanjax.errors import UsageError
from cleanjax.evaluation import exporting, following, recording, scoring
from cleanjax.evaluation.playing import environment_of
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.hardware import devices

TENSORBOARD_VIDEO_SECONDS = 10


@dataclass(frozen=True)
class PolicyArgs:
    run_dir: tyro.conf.Positional[Path]
    """The run's folder."""
    checkpoint: str = "latest"
    """latest, best, or the number of an update."""


@dataclass(frozen=True)
class PlayArgs(PolicyArgs):
    greedy: bool = False
    """Take the most likely action, and not a sampled one as in training."""
    seed: int = 0
    """Chooses among the seeds that training never uses."""
    env_kwargs: Annotated[dict[str, Any], TABLE_HELP] = field(default_factory=dict)
    """Changes to the environment's settings, as key=value pairs or JSON."""
    follow: bool = False
    """Beside a live run, take each newest checkpoint until the run ends; on the CPU, at the lowest priority."""
    wait_seconds: float = 600.0
    """How long --follow waits for a run that has not started."""


@dataclass(frozen=True)
class EvalArgs(PlayArgs):
    """Scores a run's policy on whole episodes."""

    episodes: int = 100
    """How many."""
    num_envs: int = 20
    """How many are played side by side."""
    max_steps: int = 1_000_000
    """Give up on an episode that is longer."""
    json: bool = False
    """Print one JSON object, and not a sentence."""


@dataclass(frozen=True)
class RecordArgs(PlayArgs):
    """Films a run's policy."""

    output: Path | None = None
    """An .mp4 or .gif file; None is videos/update-N.mp4 in the run's folder."""
    episodes: int | None = None
    """Stop after this many; one, unless --seconds is given."""
    seconds: float | None = None
    """Stop after this much video."""
    fps: float | None = None
    """Steps per second of video; None is the environment's real speed."""


@dataclass(frozen=True)
class ExportArgs(PolicyArgs):
    """Writes a run's policy, with its normalisers, as one file that runs with JAX alone."""

    output: Path | None = None
    """None is policy.jax in the run's folder."""


A = TypeVar("A", bound=PolicyArgs)


def eval_command(argv: Sequence[str]) -> None:
    args = _parse(EvalArgs, argv)
    for policy in _policies(args):
        env = environment_of(policy, args.env_kwargs)
        result = scoring.score(
            policy,
            env,
            args.episodes,
            seed=args.seed,
            greedy=args.greedy,
            num_envs=args.num_envs,
            max_steps=args.max_steps,
        )
        print(json.dumps(result) if args.json else scoring.describe(result), flush=True)
        if args.follow:
            following.log_score(policy.run_dir, result)


def record_command(argv: Sequence[str]) -> None:
    args = _parse(RecordArgs, argv)
    for policy in _policies(args):
        env = environment_of(policy, args.env_kwargs)
        path = (args.output or policy.run_dir / "videos" / f"update-{policy.progress.update}.mp4").expanduser()
        manner: dict[str, Any] = {"seed": args.seed, "greedy": args.greedy, "fps": args.fps}
        frames = recording.record(policy, env, path, episodes=args.episodes, seconds=args.seconds, **manner)
        print(f"Wrote {frames:,} frames to {path}", flush=True)
        if args.follow:
            with tempfile.TemporaryDirectory() as scratch:
                gif = Path(scratch, "start.gif")
                recording.record(policy, env, gif, episodes=1, seconds=TENSORBOARD_VIDEO_SECONDS, **manner)
                following.log_video(policy.run_dir, gif, policy.progress.global_step)


def export_command(argv: Sequence[str]) -> None:
    args = _parse(ExportArgs, argv)
    policy = TrainedPolicy(args.run_dir, args.checkpoint)
    path = (args.output or policy.run_dir / exporting.EXPORT_NAME).expanduser()
    exporting.export(policy, path)
    print(f"Wrote {path}")


def _parse(args_class: type[A], argv: Sequence[str]) -> A:
    if {"--help", "-h"} & set(argv):
        tyro.cli(args_class, args=["--help"], prog=f"cleanjax {args_class.__name__.removesuffix('Args').lower()}")
    given = parse_flags(args_class, argv, positional="run_dir")
    problems = [] if "run_dir" in given else ["name the run's folder"]
    for name, value in given.items():
        if type(value) in (int, float) and (value < 0 or (value == 0 and name != "seed")):
            problems.append(f"{flag(name)} must be {'at least' if name == 'seed' else 'above'} 0, not {value}")
    if given.get("follow"):
        problems += [
            f"--follow takes each newest checkpoint in turn; drop {flag(n)}"
            for n in ("checkpoint", "output")
            if n in given
        ]
    if problems:
        raise UsageError(*problems)
    devices.tune()
    return args_class(**given)


def _policies(args: PlayArgs) -> Iterable[TrainedPolicy]:
    if not args.follow:
        return [TrainedPolicy(args.run_dir, args.checkpoint)]
    # The accelerator and the cores belong to the training.
    jax.config.update("jax_platforms", "cpu")
    os.nice(19)
    return following.follow(args.run_dir.expanduser(), args.wait_seconds)
