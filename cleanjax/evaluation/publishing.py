"""After training: `--save-model`, `--capture-video` and `--upload-model`."""

import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from cleanjax.atomic_files import write_json
from cleanjax.errors import RunError, UsageError, exit_on_plain_error
from cleanjax.evaluation import exporting, following, recording
from cleanjax.evaluation.inference import OWN_NETWORK
from cleanjax.evaluation.playing import environment_of
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.run.run import Run

EPISODES = 10
# These say where and by whom a run was made, and nothing about its policy.
PRIVATE_SETTINGS = ("run_dir", "init_from", "coordinator_address", "wandb_entity", "wandb_project_name")
PRIVATE_CONFIG = ("command", "tracker_id")


@exit_on_plain_error()
def publish(run: Run) -> None:
    """Only process 0 has anything to do. If it fails, the same command tries again without training."""
    args = run.args
    if (
        run.folder is None
        or not run.progress.update
        or not (args.save_model or args.capture_video or args.upload_model)
    ):
        return
    from cleanjax.evaluation import scoring

    policy = TrainedPolicy(run.folder)
    env = environment_of(policy)
    result, video = None, None
    if args.save_model or args.upload_model:
        exporting.export(policy, run.folder / exporting.EXPORT_NAME)
        result = scoring.score(policy, env, EPISODES)
        following.log_score(run.folder, result)
        print(f"Wrote {run.folder / exporting.EXPORT_NAME}\n{scoring.describe(result)}")
    if args.capture_video or args.upload_model:
        video = run.folder / "videos" / f"update-{policy.progress.update}.mp4"
        try:
            print(f"Wrote {recording.record(policy, env, video):,} frames to {video}")
        except UsageError as error:
            print(f"warning: no video: {error}", file=sys.stderr)
            video = None
    if args.upload_model and result is not None:
        name = re.sub(r"\W+", "-", f"{args.env_id}-{args.exp_name or policy.config['algorithm']}", flags=re.ASCII)
        name = f"{name[:80].strip('-')}-seed{args.seed}"
        _upload(
            policy,
            f"{args.hf_entity}/{name}" if args.hf_entity else name,
            result,
            scoring.describe(result),
            video,
        )


def _upload(policy: TrainedPolicy, repo: str, result: dict[str, Any], sentence: str, video: Path | None) -> None:
    """What is uploaded is itself a run folder, so a download of it can be loaded and scored."""
    from huggingface_hub import HfApi

    config = {key: value for key, value in policy.config.items() if key not in PRIVATE_CONFIG}
    config["settings"] = config["settings"] | dict.fromkeys(PRIVATE_SETTINGS)
    checkpoint = Path("checkpoints", str(policy.progress.update))
    with tempfile.TemporaryDirectory() as scratch:
        staged = Path(scratch)
        write_json(staged / "config.json", config)
        shutil.copytree(policy.run_dir / checkpoint, staged / checkpoint)
        for name in (exporting.EXPORT_NAME, *([OWN_NETWORK] if config["own_network"] else [])):
            shutil.copy(policy.run_dir / name, staged)
        if video is not None:
            shutil.copy(video, staged / "replay.mp4")
        (staged / "README.md").write_text(_model_card(config, result, sentence), encoding="utf-8")
        try:
            api = HfApi()
            url = api.create_repo(repo, exist_ok=True)
            api.upload_folder(repo_id=url.repo_id, folder_path=staged, delete_patterns="checkpoints/**")
        except Exception as error:
            raise RunError(f"the upload to {repo} failed, and the same command tries again: {error}") from None
    print(f"Uploaded {url}")


def _model_card(config: dict[str, Any], result: dict[str, Any], sentence: str) -> str:
    from huggingface_hub import EvalResult, ModelCardData

    measured = EvalResult(
        "reinforcement-learning", result["env_id"], result["env_id"], "mean_reward", result["mean_return"]
    )
    tags = ["reinforcement-learning", "deep-reinforcement-learning", result["env_id"]]
    data = ModelCardData(library_name="cleanjax", tags=tags, model_name=config["algorithm"], eval_results=[measured])
    # Indented, the user's own words are a code block whatever they hold.
    facts = "\n".join(f"    {line}" for line in f"{config['algorithm']}\n{sentence}\n{result['protocol']}".splitlines())
    return f"""---
{data.to_yaml()}
---

# A policy trained with cleanjax

{facts}

`config.json` holds every setting. Download this repository into a folder, and then:

    cleanjax eval FOLDER
    cleanjax record FOLDER

`{exporting.EXPORT_NAME}` runs with JAX alone: `jax.export.deserialize(content).call(obs)`.
"""
