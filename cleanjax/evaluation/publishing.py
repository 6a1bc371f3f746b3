"""The outputs of a finished run: `--save-model`, `--capture-video` and `--upload-model`."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from cleanjax.config.settings import Settings
from cleanjax.envs.batch import EnvSpec
from cleanjax.errors import UsageError
from cleanjax.evaluation import exporting, following, hub, recording, scoring
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.storage.folder import EXPORT, OWN_NETWORK

EPISODES = 10


def write_outputs(
    args: Settings, policy: TrainedPolicy, env: EnvSpec, folder: Path, say: Callable[[str], None]
) -> None:
    """Each may be written again, so the same command mends a run that was cut off here."""
    score, video = None, None
    if args.save_model or args.upload_model:
        exporting.export(policy, folder / EXPORT)
        score = scoring.score(policy, env, EPISODES)
        following.log_score(folder, score)
        say(f"Wrote {folder / EXPORT}\n{score}")
    if args.capture_video or args.upload_model:
        video = recording.default_path(folder, policy)
        try:
            say(recording.record(policy, env, video))
        except UsageError as error:
            say(f"warning: no video: {error}")
            video = None
    if args.upload_model and score is not None:
        url = hub.upload(
            folder,
            update=policy.progress.update,
            entity=args.hf_entity,
            public=args.hf_public,
            score=asdict(score),
            sentence=str(score),
            files=[path for path in (folder / EXPORT, folder / OWN_NETWORK) if path.exists()],
            video=video,
        )
        say(f"Uploaded {url}")
