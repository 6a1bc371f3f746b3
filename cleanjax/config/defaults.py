"""The one place where defaults are layered: the family's, the script's own, the preset's, and what was given."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, get_type_hints

from cleanjax import presets
from cleanjax.config.settings import FAMILY_MAY_CHANGE, OPERATIONAL, Settings
from cleanjax.config.values import read_settings
from cleanjax.envs.catalogue import merge_kwargs
from cleanjax.errors import UsageError

# These belong to the command that started a run, and not to the run.
NOT_RESUMED = frozenset(
    {"run_dir", "resume", "fresh", "allow_changed_code", "smoke_test", "quiet", "local_num_envs"}
    | {"distributed", "coordinator_address", "num_processes", "process_id"}
)
LEAVE_THE_MACHINE = frozenset({"track", "wandb_project_name", "upload_model", "hf_entity", "hf_public"})


def layered[S: Settings](
    args_class: type[S],
    algorithm: str,
    families: Sequence[str],
    given: Mapping[str, Any],
    begun_with: Mapping[str, Any] | None = None,
) -> S:
    """Without `families`, the settings as far as they are known before the environment is.

    The settings that a run has `begun_with` take the place of the family's, which a release may have changed.
    """
    own, beneath = script_defaults(args_class), presets.family_layers(algorithm, families)
    if begun_with is not None:
        beneath = [{name: value for name, value in layer.items() if name in OPERATIONAL} for layer in beneath]
        beneath.append({name: begun_with[name] for name in begun_with.keys() - (OPERATIONAL - {"total_timesteps"})})
    layers = [*(_known(args_class, layer) for layer in beneath), own]
    if preset := given.get("preset", own.get("preset")):
        read = _from_file if presets.is_file(preset) else _known
        family = families[-1] if families else None
        layers += [read(args_class, layer) for layer in presets.preset_layers(algorithm, preset, family)]
    return _merged(args_class, *layers, given)


def resumed[S: Settings](args_class: type[S], config: Mapping[str, Any], given: Mapping[str, Any]) -> S:
    """A stored run's own settings, whatever today's defaults are. One that it did not know has no effect."""
    # A downloaded folder has no command, and must not send anything anywhere.
    dropped = NOT_RESUMED if "command" in config else NOT_RESUMED | LEAVE_THE_MACHINE
    stored = {name: value for name, value in config["settings"].items() if name not in dropped}
    if foreign := stored.keys() - get_type_hints(args_class).keys():
        raise UsageError(f"the run has the setting {min(foreign)}, which this script lacks; resume it with its own")
    return _merged(args_class, read_settings(args_class, stored.items()), given)


def script_defaults(args_class: type[Settings]) -> dict[str, Any]:
    """The defaults that a script has written out, with or without a type, unless it marked them `by_family`."""
    fields = {field.name for field in dataclasses.fields(args_class)}
    declared: dict[str, Any] = {}
    for owner in reversed([owner for owner in args_class.__mro__ if owner not in Settings.__mro__]):
        declared |= {name: value for name, value in vars(owner).items() if name in fields}
        for name in vars(owner).get("__dataclass_fields__", {}).keys() & owner.__annotations__.keys():
            field = vars(owner)["__dataclass_fields__"][name]
            if field.metadata.get(FAMILY_MAY_CHANGE):
                declared.pop(name)
            elif field.default_factory is not dataclasses.MISSING:
                declared[name] = field.default_factory()
    return declared


def _known(args_class: type, layer: Mapping[str, Any]) -> dict[str, Any]:
    """An edited script may have dropped a flag that its algorithm's defaults name."""
    names = {field.name for field in dataclasses.fields(args_class)}
    return read_settings(args_class, (item for item in layer.items() if item[0] in names))


def _from_file(args_class: type, layer: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return read_settings(args_class, ((name.replace("-", "_"), value) for name, value in layer.items()))
    except UsageError as error:
        raise UsageError(*(f"in the preset's file: {problem}" for problem in error.problems)) from None


def _merged[S: Settings](args_class: type[S], *layers: Mapping[str, Any]) -> S:
    """Later layers win, but the environment's settings add up."""
    merged = {name: value for layer in layers for name, value in layer.items()}
    for name in ("env_kwargs", "eval_env_kwargs"):
        merged[name] = merge_kwargs(*(layer.get(name, {}) for layer in layers))
    return args_class(**merged)
