"""`config.json`: all that identifies a run, and the check that every process has the same."""

import json
import re
import secrets
import sys
from dataclasses import asdict
from functools import cache, partial
from importlib import metadata
from typing import Any

import flax.linen as nn
import numpy as np

from cleanjax.envs.sources import file_of
from cleanjax.hardware import cluster, devices
from cleanjax.networks.encoders import UNFOLDED
from cleanjax.provenance import code_hash, is_own, source_files
from cleanjax.rl.programs import product_precision
from cleanjax.run.configure import Plan
from cleanjax.run.request import Script
from cleanjax.storage import checkpoints, identity
from cleanjax.storage.formats import FORMAT_VERSION

PACKAGES = ("cleanjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "envpool", "gymnasium", "numpy")
# Besides what is learned, all processes must agree on these.
SHARED = (*identity.BUDGET, "gradient_accumulation_steps", "eval_every")


def new_config(plan: Plan, script: Script, command: list[str] | None) -> identity.Config:
    args, env = plan.args, plan.env
    modules = {name: each for name, each in (("encoder", script.encoder), ("core", script.core)) if each is not None}
    entries = [script.path, *env.source_files, *filter(None, map(file_of, modules.values()))]
    # A program that calls a script's `main` may have changed anything before it.
    if command is not None and (main := file_of(sys.modules["__main__"])) and main.suffix == ".py" and is_own(main):
        entries.append(main)
    files = source_files(entries)
    convolves = args.network not in UNFOLDED and script.encoder is None
    precision = np.dtype(devices.arithmetic(args.precision).dtype).name if convolves else "float32"
    source = checkpoints.listed(args.init_from) if args.init_from else []
    return {
        "format_version": FORMAT_VERSION,
        "algorithm": script.path.stem,
        "settings": identity.as_json(args) | {"precision": precision},
        "command": None if command is None else [script.path.name, *command],
        "code_hash": code_hash(files),
        "own_code_hash": code_hash(filter(is_own, files)),
        "own_script": is_own(script.path.resolve()),
        "own_network": bool(modules),
        "own_modules": {name: _label(module) for name, module in modules.items()},
        "init_update": int(source[-1].name) if source else None,
        "versions": _versions(),
        "precision": precision,
        "float32_products": product_precision(),
        "repeatable": devices.repeatable(),
        "environment": {name: getattr(env, name) for name in ("backend", "family", "protocol", "from_python")},
        "spaces": json.loads(json.dumps(asdict(env.spaces))),
        "tracker_id": secrets.token_hex(8),
        "changes": [],
    }


def refuse_other_peers(config: identity.Config) -> None:
    settings = config["settings"]
    ours = {name: settings[name] for name in (*identity.learned(settings), *SHARED)}
    ours |= {
        "learner_device_ids": f"{len(settings['learner_device_ids'])} devices",
        "init_from": bool(ours["init_from"]),
    }
    first = cluster.from_first(lambda: {"settings": ours, "code": config["code_hash"], "spaces": config["spaces"]})
    problems = identity.differences(first["settings"], ours, ours)
    problems += ["its script or package is another"] if first["code"] != config["code_hash"] else []
    problems += ["it reads the environment in another way"] if first["spaces"] != config["spaces"] else []
    cluster.refuse_together([f"process 0 differs: {each}" for each in problems], "has other settings or code")


@cache
def _versions() -> dict[str, str]:
    return {name: each.version for name in PACKAGES for each in list(metadata.distributions(name=name))[:1]}


def _label(module: Any) -> str:
    """Such as `Keypoints(count=8)`, the same in every process."""
    if isinstance(module, partial):
        name, arguments = _label(module.func), dict(enumerate(module.args)) | module.keywords
    elif isinstance(module, nn.Module):
        fields = module.__dataclass_fields__.keys() - {"parent", "name"}
        name, arguments = type(module).__name__, {field: getattr(module, field) for field in sorted(fields)}
    else:
        return getattr(module, "__name__", type(module).__name__)
    shown = {key: _label(value) if callable(value) else repr(value) for key, value in arguments.items()}
    return re.sub(r" at 0x\w+", "", f"{name}({', '.join(f'{key}={value}' for key, value in shown.items())})")
