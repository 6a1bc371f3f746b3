"""From the command line to checked settings: the family's defaults, then the preset, then the flags."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from cleanjax import presets
from cleanjax.cli.flags import parse_flags, show_help
from cleanjax.config import checks
from cleanjax.config.settings import Settings
from cleanjax.envs import catalogue
from cleanjax.envs.batch import EnvSpec
from cleanjax.errors import UsageError
from cleanjax.hardware import capacity, cluster, devices
from cleanjax.hardware.layout import Layout

S = TypeVar("S", bound=Settings)

SMOKE_TEST_UPDATES = 3
# On an accelerator the emulator is the limit. More, smaller pools keep it busy while actions are chosen.
FEWEST_ENVS_PER_THREAD = 32


def configure(args_class: type[S], algorithm: str, argv: Sequence[str]) -> tuple[S, EnvSpec, Layout]:
    """Also chooses the platform and joins the other hosts, since the layout depends on both."""
    wants_help = bool({"--help", "-h"} & set(argv))
    given = parse_flags(args_class, [word for word in argv if word not in ("--help", "-h")])
    args, env, problems = resolve(args_class, algorithm, given)
    if wants_help:
        listed = ", ".join(presets.named(algorithm))
        show_help(args, f"{args_class.__doc__}\n\nThe defaults shown are for {args.env_id}. Presets: {listed}.")

    problems += [*checks.value_problems(args), *checks.account_problems(args), *args.problems()]
    if (folder := os.environ.get("CLEANJAX_RUN_DIR")) and args.run_dir is None:
        if "://" in folder:
            problems.append(f"CLEANJAX_RUN_DIR must be a local folder, not the URL {folder}")
        args = replace(args, run_dir=Path(folder))
    if env is not None:
        problems += checks.network_problems(args, env)

    processes, process, has_devices = 1, 0, False
    try:
        devices.prepare(args)
        # A process with problems would only keep the others waiting.
        if not (problems and args.distributed):
            processes, process = cluster.join(args)
            devices.check(args)
            has_devices = True
    except UsageError as error:
        problems += error.problems

    layout = Layout(args, env.agents if env else 1, processes, process)
    if checks.sizes_make_sense(args):
        layout = fit_sizes(layout, given, accelerated=has_devices and devices.accelerated())
        problems += checks.size_problems(layout)
        if env is not None and has_devices:
            problems += capacity.problems(layout, env)
    if problems or env is None:
        raise UsageError(*problems)
    assert isinstance(layout.args, args_class)
    return layout.args, env, layout


def resolve(args_class: type[S], algorithm: str, given: dict[str, Any]) -> tuple[S, EnvSpec | None, list[str]]:
    """The settings, the environment if it could be described, and what went wrong on the way."""
    problems: list[str] = []
    env, defaults, own = None, {}, args_class()
    edits = {name: getattr(own, name) for name, value in vars(Settings()).items() if getattr(own, name) != value}
    try:
        env = catalogue.describe(given.get("env_id", args_class.env_id), own.env_kwargs | given.get("env_kwargs", {}))
        # If the preset is wrong, the other checks still run on the family's defaults.
        defaults = presets.defaults(algorithm, env.family, None, edits)
        defaults = presets.defaults(algorithm, env.family, given.get("preset"), edits)
    except UsageError as error:
        problems += error.problems
    # An edited script may have dropped a flag that its algorithm's defaults name.
    known = {name: value for name, value in defaults.items() if name in args_class.__dataclass_fields__}
    args = args_class(**presets.merge(known, given))
    if env is not None:
        if defaults["env_kwargs"]:
            env = catalogue.describe(env.env_id, args.env_kwargs)
        args = replace(args, env_id=env.env_id)
    if args.init_from is not None:
        args = replace(args, init_from=args.init_from.expanduser().resolve())
    return args, env, problems


def fit_sizes(layout: Layout, given: dict[str, Any], accelerated: bool) -> Layout:
    """Derives the sizes that the flags leave open. The default threads give way to a size that was asked for."""

    def changed(**changes: Any) -> Layout:
        return replace(layout, args=replace(layout.args, **changes))

    args = layout.args
    if "num_actor_threads" not in given:
        pool = args.async_batch_size or 1
        if args.local_num_envs or args.num_envs % (layout.threads * pool):
            layout = changed(num_actor_threads=1)
        elif accelerated and args.num_actor_threads > 1 and not args.smoke_test:
            doubled = 2 * layout.threads
            if args.num_envs >= doubled * FEWEST_ENVS_PER_THREAD and not args.num_envs % (doubled * pool):
                layout = changed(num_actor_threads=2 * args.num_actor_threads)
    if "num_envs" not in given:
        if args.local_num_envs:
            layout = changed(num_envs=args.local_num_envs * layout.threads)
        elif args.smoke_test:
            layout = changed(num_envs=checks.envs_multiple(layout))
    if args.smoke_test:
        if "num_steps" not in given:
            multiple = checks.steps_multiple(args)
            layout = changed(num_steps=multiple * -(-4 // multiple))
        layout = changed(total_timesteps=SMOKE_TEST_UPDATES * layout.batch_size, log_frequency=1)
    return layout
