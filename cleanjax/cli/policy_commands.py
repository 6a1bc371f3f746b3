"""`cleanjax eval`, `cleanjax record` and `cleanjax export`."""

import json
import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any

import tyro

from cleanjax.cli.flags import HELP, parse_flags
from cleanjax.cli.help import TABLE_HELP
from cleanjax.config.checks import range_problems
from cleanjax.config.settings import flag
from cleanjax.envs.sources import import_module
from cleanjax.errors import UsageError
from cleanjax.evaluation import exporting, following, recording, scoring
from cleanjax.evaluation.loading import load_policy
from cleanjax.evaluation.playing import environment_of
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.hardware import tuning
from cleanjax.ranges import Count, Index, Positive
from cleanjax.storage.folder import EXPORT

TENSORBOARD_VIDEO_SECONDS = 10


@dataclass(frozen=True)
class PolicyArgs:
    run_dir: tyro.conf.Positional[Path]
    """The run's folder."""
    checkpoint: str = "latest"
    """Which policy to use: latest, best, or the number of an update."""
    encoder: str | None = None
    """Your own encoder, as module:Name. It is needed only if JAX can no longer read the run's network.jax."""
    core: str | None = None
    """Your own recurrent core, as module:Name, for the same case."""

    @property
    def own_modules(self) -> dict[str, Any]:
        return {name: _find(flag(name), text) for name in ("encoder", "core") if (text := getattr(self, name))}


@dataclass(frozen=True)
class PlayArgs(PolicyArgs):
    greedy: bool = False
    """Take the most likely action instead of sampling one as in training."""
    seed: Index = 0
    """The random seed. No value gives an episode that training has seen."""
    env_id: str | None = None
    """Another environment with the same spaces. None is the one that the policy was trained on."""
    env_kwargs: Annotated[dict[str, Any], TABLE_HELP] = field(default_factory=dict)
    """Changes to the environment's settings, as key=value pairs or JSON."""
    follow: bool = False
    """Follow a live run: use each new checkpoint until the run ends, on the CPU and at the lowest priority."""
    wait_seconds: Positive = 600.0
    """How long --follow waits for a run that has not started."""


@dataclass(frozen=True)
class EvalArgs(PlayArgs):
    """Evaluates a run's policy on whole episodes."""

    episodes: Count = 100
    """The number of episodes to play."""
    num_envs: Count = 20
    """The number of episodes that are played in parallel."""
    max_steps: Count | None = None
    """Truncate episodes at this length. Without a time limit, None is 10,000 or 20 times training's longest."""
    json: bool = False
    """Print one JSON object instead of a sentence."""


@dataclass(frozen=True)
class RecordArgs(PlayArgs):
    """Records a video of a run's policy."""

    output: Path | None = None
    """The .mp4 or .gif file to write. None is videos/update-N.mp4 in the run's folder."""
    episodes: Count | None = None
    """Stop after this many episodes. The default is one, unless --seconds is given."""
    seconds: Positive | None = None
    """Stop after this many seconds of video."""
    fps: Positive | None = None
    """The number of steps in each second of video. None is the environment's real speed."""


@dataclass(frozen=True)
class ExportArgs(PolicyArgs):
    """Writes a run's policy, with its normalisers, as one file that runs without cleanjax."""

    output: Path | None = None
    """The .jax or .onnx file to write. None is policy.jax in the run's folder."""


def eval_command(argv: Sequence[str]) -> None:
    args = _parse(EvalArgs, argv)
    for policy in _policies(args):
        env = environment_of(policy, args.env_id, args.env_kwargs)
        result = scoring.score(
            policy,
            env,
            args.episodes,
            seed=args.seed,
            greedy=args.greedy,
            num_envs=args.num_envs,
            max_steps=args.max_steps,
        )
        print(json.dumps(asdict(result)) if args.json else result, flush=True)
        if args.follow:
            following.log_score(args.run_dir, result)


def record_command(argv: Sequence[str]) -> None:
    args = _parse(RecordArgs, argv)
    for policy in _policies(args):
        env = environment_of(policy, args.env_id, args.env_kwargs)
        path = (args.output or recording.default_path(args.run_dir, policy)).expanduser()
        manner: dict[str, Any] = {"seed": args.seed, "greedy": args.greedy, "fps": args.fps}
        print(recording.record(policy, env, path, episodes=args.episodes, seconds=args.seconds, **manner), flush=True)
        if args.follow:
            with tempfile.TemporaryDirectory() as scratch:
                gif = Path(scratch, "start.gif")
                recording.record(policy, env, gif, episodes=1, seconds=TENSORBOARD_VIDEO_SECONDS, **manner)
                following.log_video(args.run_dir, gif, policy.progress.global_step)


def export_command(argv: Sequence[str]) -> None:
    args = _parse(ExportArgs, argv)
    policy = load_policy(args.run_dir, args.checkpoint, **args.own_modules)
    path = (args.output or args.run_dir / EXPORT).expanduser()
    exporting.export(policy, path)
    print(f"Wrote {path}")


def _parse[A: PolicyArgs](args_class: type[A], argv: Sequence[str]) -> A:
    if set(HELP) & set(argv):
        tyro.cli(args_class, args=["--help"], prog=f"cleanjax {args_class.__name__.removesuffix('Args').lower()}")
    given = parse_flags(args_class, argv, positional="run_dir")
    if "run_dir" not in given:
        raise UsageError("name the run's folder")
    args = args_class(**given | {"run_dir": given["run_dir"].expanduser()})
    problems = range_problems(args)
    if given.get("follow"):
        problems += [
            f"--follow takes each newest checkpoint in turn; drop {flag(n)}"
            for n in ("checkpoint", "output")
            if n in given
        ]
    if problems:
        raise UsageError(*problems)
    # A follower leaves the accelerator to the training.
    tuning.prepare("cpu" if given.get("follow") else "auto", learns=False)
    return args


def _find(option: str, text: str) -> Any:
    module, _, name = text.rpartition(":")
    if not module or not hasattr(found := import_module(module), name):
        raise UsageError(f"{option} takes module:Name, a Flax module or its class in one of your files, not {text!r}")
    return getattr(found, name)


def _policies(args: PlayArgs) -> Iterable[TrainedPolicy]:
    if not args.follow:
        return [load_policy(args.run_dir, args.checkpoint, **args.own_modules)]
    os.nice(19)
    return following.follow(args.run_dir, args.wait_seconds, **args.own_modules)
