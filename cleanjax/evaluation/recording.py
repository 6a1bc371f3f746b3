"""Films a policy, as MP4 or GIF, at the environment's real speed."""

import itertools
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np

from cleanjax.atomic_files import replacing
from cleanjax.envs.batch import EnvSpec
from cleanjax.envs.camera import Camera, open_camera
from cleanjax.errors import UsageError
from cleanjax.evaluation.playing import Player, with_limit
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.rl.seeds import evaluation_seeds

# Viewers slow down a GIF whose frames last under 20 ms.
FASTEST_GIF = 50
LONGEST_SECONDS = 1800


def default_path(run_dir: Path, policy: TrainedPolicy) -> Path:
    return run_dir / "videos" / f"update-{policy.progress.update}.mp4"


def record(
    policy: TrainedPolicy,
    env: EnvSpec,
    path: Path,
    *,
    episodes: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    greedy: bool = False,
    fps: float | None = None,
) -> str:
    """Until `episodes` or `seconds`, whichever comes first; one episode by default. Says what it wrote."""
    write = {".mp4": _write_mp4, ".gif": _write_gif}.get(path.suffix.lower())
    if write is None:
        raise UsageError(f"--output {path} must end in .mp4 or .gif")
    (env_seed,) = evaluation_seeds(seed, range(1))
    env, limit = (env, None) if seconds else with_limit(env, policy, None)
    with open_camera(env, env_seed) as camera, replacing(path) as temporary:
        fps = fps or camera.fps
        player = Player(policy, env, camera.batch, [env_seed], greedy)
        frames = _frames(player, camera, episodes or (None if seconds else 1))
        count = write(temporary, itertools.islice(frames, max(1, round((seconds or LONGEST_SECONDS) * fps))), fps)
    sentence, games = f"Wrote {count:,} frames to {path}", player.games[0]
    if any(game.length == limit for game in games):
        return f"{sentence}. Episodes were cut at the limit of {limit:,} steps"
    if not seconds and len(games) < (episodes or 1):
        return f"{sentence}. The episode was cut at the limit of {LONGEST_SECONDS:,} seconds"
    return sentence


def _frames(player: Player, camera: Camera, episodes: int | None) -> Iterator[np.ndarray]:
    """One for each observation, an episode's final one included."""
    while True:
        step = player.observe()
        yield camera.frame()
        if len(player.games[0]) == episodes:
            return
        player.act(step)


def _write_mp4(path: Path, frames: Iterable[np.ndarray], fps: float) -> int:
    import av

    count = 0
    with av.open(str(path), "w", format="mp4") as container:
        stream = container.add_stream(
            "libx264", Fraction(fps).limit_denominator(1000), {"crf": "18", "preset": "veryfast"}
        )
        for count, frame in enumerate(frames, 1):
            # The pixel format that every player knows needs even sides.
            even = np.pad(frame, [(0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)], mode="edge")
            if count == 1:
                codec = stream.codec_context
                codec.height, codec.width, codec.pix_fmt = *even.shape[:2], "yuv420p"
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, format="rgb24")))
        container.mux(stream.encode())
    return count


def _write_gif(path: Path, frames: Iterable[np.ndarray], fps: float) -> int:
    from PIL import Image

    every = int(np.ceil(fps / FASTEST_GIF))
    first, *rest = (Image.fromarray(frame).quantize() for frame in itertools.islice(frames, 0, None, every))
    # A GIF counts in hundredths of a second. Rounding the times, not the gaps, keeps the speed true.
    times = 10 * np.round(np.arange(len(rest) + 2) * every * 100 / fps).astype(int)
    first.save(path, "GIF", save_all=True, append_images=rest, duration=np.diff(times).tolist(), loop=0)
    return len(rest) + 1
