"""Uploading a run's policy to the Hugging Face Hub."""

import json
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cleanjax.atomic_files import write_json
from cleanjax.errors import RunError

# These say where and by whom a run was made, and nothing about its policy.
PRIVATE_CONFIG = ("command", "tracker_id", "own_code_hash")
PRIVATE_SETTINGS = ("run_dir", "init_from", "resume", "coordinator_address", "wandb_entity", "wandb_project_name")


def upload(
    run_dir: Path,
    *,
    update: int,
    entity: str | None,
    public: bool,
    score: dict[str, Any],
    sentence: str,
    files: Sequence[Path],
    video: Path | None,
) -> str:
    """Returns the repository's URL. What is uploaded is itself a run folder, so a download can be loaded and scored.

    A new repository is private unless `public`; one that exists keeps its visibility.
    """
    from huggingface_hub import HfApi

    config = _shareable(json.loads((run_dir / "config.json").read_text(encoding="utf-8")))
    repo = "/".join(filter(None, [entity, _repository_name(config)]))
    checkpoint = Path("checkpoints", str(update))
    try:
        with tempfile.TemporaryDirectory() as scratch:
            staged = Path(scratch)
            write_json(staged / "config.json", config)
            shutil.copytree(run_dir / checkpoint, staged / checkpoint)
            for file in files:
                shutil.copy(file, staged)
            if video is not None:
                shutil.copy(video, staged / "replay.mp4")
            card = _model_card(config, score, sentence, [file.name for file in files])
            (staged / "README.md").write_text(card, encoding="utf-8")
            api = HfApi()
            # The commit would check the card too, but only once the repository has been made.
            api._validate_yaml(card)
            url = api.create_repo(repo, private=not public, exist_ok=True)
            stale = ["checkpoints/**", "replay.mp4", "*.jax"]
            api.upload_folder(repo_id=url.repo_id, folder_path=staged, delete_patterns=stale)
    except Exception as error:
        raise RunError(f"the upload to {repo} failed, and the same command tries again: {error}") from None
    return str(url)


def _shareable(config: dict[str, Any]) -> dict[str, Any]:
    settings = config["settings"]
    private = [*PRIVATE_SETTINGS, *(["preset"] if re.search(r"[/\\]|\.toml$", settings.get("preset") or "") else [])]
    blanked = {name: None if name in private else value for name, value in settings.items()}
    return {key: value for key, value in config.items() if key not in PRIVATE_CONFIG} | {"settings": blanked}


def _repository_name(config: dict[str, Any]) -> str:
    settings = config["settings"]
    name = _identifier(f"{settings['env_id']}-{settings.get('exp_name') or config['algorithm']}")
    seed = f"-seed{settings['seed']}"
    return name[: min(80, 96 - len(seed))].strip("-") + seed


def _identifier(label: str) -> str:
    """In the characters that the Hub takes in a name."""
    return re.sub(r"\W+", "-", label, flags=re.ASCII).strip("-") or "environment"


def _model_card(config: dict[str, Any], score: dict[str, Any], sentence: str, file_names: Sequence[str]) -> str:
    from huggingface_hub import EvalResult, ModelCardData

    task = _identifier(score["env_id"])
    measured = EvalResult("reinforcement-learning", task, score["env_id"], "mean_reward", score["mean_return"])
    tags = ["reinforcement-learning", "deep-reinforcement-learning", task]
    data = ModelCardData(library_name="cleanjax", tags=tags, model_name=config["algorithm"], eval_results=[measured])
    # Indented, the user's own words are a code block whatever they hold.
    words = f"{config['algorithm']}\n{sentence}\n{score.get('protocol', '')}"
    facts = "\n".join(f"    {line}" for line in words.splitlines())
    alone = "\n`policy.jax` runs with JAX alone: `jax.export.deserialize(content).call(obs)`.\n"
    return f"""---
{data.to_yaml()}
---

# A policy trained with cleanjax

{facts}

`config.json` holds every setting. Download this repository into a folder, and then:

    cleanjax eval FOLDER
    cleanjax record FOLDER
{alone if "policy.jax" in file_names else ""}"""
