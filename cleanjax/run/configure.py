"""From a request to a checked plan: the settings, the environment, the network, and the layout on this hardware."""

import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cleanjax.config import checks, defaults
from cleanjax.config.settings import Settings
from cleanjax.envs import catalogue
from cleanjax.envs.batch import EnvSpec
from cleanjax.errors import UsageError
from cleanjax.hardware import capacity, cluster, devices, platforms, tuning
from cleanjax.hardware.layout import Layout
from cleanjax.networks.agent import Agent
from cleanjax.networks.settings import is_under
from cleanjax.rl.spaces import Spaces
from cleanjax.run.request import Request, Script
from cleanjax.storage.folder import CONFIG, read_config

CRITICS_OWN = "privileged_state"


@dataclass(frozen=True)
class Plan[S: Settings]:
    args: S
    env: EnvSpec
    eval_env: EnvSpec | None
    agent: Agent
    layout: Layout
    notes: list[str]
    """What the user should know about this hardware."""
    started: float

    @property
    def last_update(self) -> int:
        return self.args.total_timesteps // self.layout.batch_size


def configure(script: Script, request: Request) -> Plan:
    """Also chooses the platform and joins the other hosts, since the layout depends on both."""
    started = time.monotonic()
    # Before the user's environment is made, which may start JAX.
    early = resolve_early(script, request)
    notes = tuning.prepare(early.platform, (*early.actor_device_ids, *early.learner_device_ids))
    members = None
    if request.env is not None or ":" in early.env_id:
        # An environment that is written in JAX starts it, and no process can join others after that.
        members = cluster.join(early)
        platforms.start(early.platform)
    args, env, problems = resolve(script, request)

    processes, process, has_devices = 1, 0, False
    # A process with problems would only keep the others waiting.
    if not (problems and args.distributed):
        try:
            processes, process = members or cluster.join(args)
            notes += devices.check(args)
            has_devices = True
        except UsageError as error:
            problems += error.problems
    sound = not problems
    layout = lay_out(args, env, request, problems, processes, process, has_devices and devices.accelerated())
    if env is None or not sound:
        raise UsageError(*problems)

    args = layout.args
    agent = Agent(args, env.spaces, script.encoder, script.core, devices.arithmetic(args.precision))
    if problems := problems + capacity.problems(layout, env, agent):
        raise UsageError(*problems)
    return Plan(args, env, _evaluation_env(args, env, request), agent, layout, notes, started)


def check_only(script: Script, request: Request) -> Layout:
    """`--dry-run`: all that does not depend on the hardware."""
    args, env, problems = resolve(script, request)
    layout = lay_out(args, env, request, problems, max(1, args.num_processes or 1), 0, args.platform in ("gpu", "tpu"))
    if env is None or problems:
        raise UsageError(*problems)
    _evaluation_env(args, env, request)
    return layout


def resolve_early(script: Script, request: Request, families: tuple[str, ...] = ()) -> Settings:
    """The layered settings, which without `families` are as far as they are known before the environment is."""
    if resumed := request.settings.get("resume"):
        if request.settings.get("run_dir", resumed) != resumed:
            raise UsageError("--resume names the run's folder already; drop --run-dir")
        args = defaults.resumed(script.args_class, read_config(resumed.expanduser()), request.settings)
        return replace(args, run_dir=resumed)
    args = defaults.layered(script.args_class, script.defaults, families, request.settings)
    # A sweep names the folder of its command, which may call `train` many times.
    if args.run_dir is None and request.command is not None and (folder := os.environ.get("CLEANJAX_RUN_DIR")):
        if "://" in folder:
            raise UsageError(f"CLEANJAX_RUN_DIR must be a local folder, not the URL {folder}")
        args = replace(args, run_dir=Path(folder))
    if (
        args.allow_changed_code
        and args.run_dir
        and not args.smoke_test
        and (args.run_dir.expanduser() / CONFIG).exists()
    ):
        stored = read_config(args.run_dir.expanduser())["settings"]
        kept = defaults.layered(script.args_class, script.defaults, families, request.settings, stored)
        return replace(kept, run_dir=args.run_dir)
    return args


def resolve(script: Script, request: Request) -> tuple[Settings, EnvSpec | None, list[str]]:
    """The settings, the environment if it could be described, and all that is wrong with them."""
    args, env = resolve_early(script, request), None
    problems: list[str] = []
    try:
        env = _describe(args, request)
        early, args = args, resolve_early(script, request, env.families)
        if env.family == "atari" and (args.frame_stack > 1 or "frame_stack" in request.settings):
            args = replace(args, env_kwargs=args.env_kwargs | {"stack_num": args.frame_stack}, frame_stack=1)
        if (args.env_kwargs, args.max_episode_steps) != (early.env_kwargs, early.max_episode_steps):
            env = _describe(args, request)
    except UsageError as error:
        problems += error.problems
    if env is not None:
        args = _with_actors_view(replace(args, env_id=env.env_id), env, request)
        if env.steps_quickly and args.env_workers is None and "env_workers" not in request.settings:
            args = replace(args, env_workers=1)
        problems += checks.environment_problems(args, env, script.encoder is not None)
    if script.core is not None and request.settings.get("recurrent", "core") == "core":
        args = replace(args, recurrent="core")
    elif script.core is not None or args.recurrent == "core":
        problems.append("a core of your own is given in Python, as core=, and takes the place of --recurrent")
    if request.eval_env is not None and not args.eval_every:
        problems.append("eval_env needs eval_every")
    if args.init_from is not None:
        args = replace(args, init_from=args.init_from.expanduser().resolve())
    problems += [*checks.range_problems(args), *checks.combination_problems(args), *args.problems()]
    return args, env, problems


def lay_out(
    args: Settings,
    env: EnvSpec | None,
    request: Request,
    problems: list[str],
    processes: int,
    process: int,
    accelerated: bool,
) -> Layout:
    """Adds to `problems`."""
    counts = len(args.actor_device_ids), len(args.learner_device_ids)
    layout = Layout(args, *counts, env.agents if env else 1, processes, process)
    if layout.can_be_divided:
        layout = layout.fitted(request.settings, accelerated)
        if env is not None and env.backend != "envpool":
            layout = layout.with_workers_shared_out(request.settings)
        problems += layout.problems()
    return layout


def _describe(args: Settings, request: Request) -> EnvSpec:
    source = args.env_id if request.env is None else request.env
    stored = None
    # An earlier run goes on, or is built upon, in the way that it read its environment.
    for folder in filter(None, (args.init_from, None if args.smoke_test else args.run_dir)):
        with suppress(UsageError):
            config = read_config(folder.expanduser())
            same = config["settings"]["env_id"] == args.env_id and config["format_version"] == 1
            stored = config if same or args.resume else stored
    if (
        args.resume
        and stored
        and stored["environment"].get("from_python")
        and request.env is None
        and "env_id" not in request.settings
    ):
        raise UsageError(
            f"the run's environment, {args.env_id}, was given as Python objects; go on with "
            f"cleanjax.train(env, resume={str(args.resume)!r})"
        )
    env = catalogue.describe(
        source,
        args.env_kwargs,
        max_episode_steps=args.max_episode_steps,
        stored=Spaces.from_json(stored["spaces"]) if stored else None,
        named=not args.resume or "env_id" in request.settings,
    )
    try:
        json.dumps(args.env_kwargs)
    except TypeError:
        return replace(env, from_python=True)
    return env


def _evaluation_env(args: Settings, env: EnvSpec, request: Request) -> EnvSpec | None:
    if not args.eval_every or (request.eval_env is None and not args.eval_env_kwargs):
        return env if args.eval_every else None
    own = request.eval_env is not None
    # As in `evaluate`, another of EnvPool's tasks keeps the settings, such as the size of a frame.
    related = not own or (
        isinstance(request.eval_env, str) and (env.backend == "envpool" or request.eval_env == env.env_id)
    )
    return catalogue.describe(
        request.eval_env if own else args.env_id if request.env is None else request.env,
        catalogue.merge_kwargs(args.env_kwargs if related else {}, args.eval_env_kwargs),
        max_episode_steps=args.max_episode_steps,
        stored=env.spaces,
        named=own or not args.resume or "env_id" in request.settings,
    )


def _with_actors_view(args: Settings, env: EnvSpec, request: Request) -> Settings:
    """What only the critic may see needs a critic of its own."""
    if args.resume:
        return args
    parts = [part for part in env.spaces.observation if part.kind != "mask"]
    if not args.actor_obs and 0 < len(others := [p.name for p in parts if not is_under(p, CRITICS_OWN)]) < len(parts):
        args = replace(args, actor_obs=tuple(others))
    return replace(args, separate_critic=True) if args.actor_obs and "separate_critic" not in request.settings else args
