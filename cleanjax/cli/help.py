"""`--help`, which Tyro draws from the settings and their sentences."""

import dataclasses
from typing import Annotated, Any, get_origin, get_type_hints

import tyro

from cleanjax.config.settings import Settings
from cleanjax.config.values import Words, convert

TABLE_HELP = tyro.constructors.PrimitiveConstructorSpec(
    nargs="*",
    metavar="KEY=VALUE ...",
    instance_from_str=lambda words: convert(Words(words), dict[str, Any]),
    is_instance=lambda table: isinstance(table, dict),
    str_from_instance=lambda table: [f"{key}={value}" for key, value in table.items()] or ["none"],
)


def show_help(defaults: Settings, description: str) -> None:
    """Prints every flag in its group, with the defaults that hold for the task, and exits."""
    args_class, hints = type(defaults), get_type_hints(type(defaults))
    owners = [owner for owner in args_class.__mro__ if vars(owner).get("__annotations__")]
    groups: list[Any] = []
    taken: set[str] = set()
    for owner in reversed(owners):
        own = set(owner.__annotations__) - taken
        taken |= own
        # Each group is the whole class with the other groups hidden, so that Tyro finds the docstrings.
        fields = [(name, _shown(hint, name in own), _default(getattr(defaults, name))) for name, hint in hints.items()]
        title = "algorithm" if issubclass(owner, Settings) else str(owner.__doc__).lower()
        group = dataclasses.make_dataclass(owner.__name__, fields, bases=(args_class,), frozen=True)
        group.__doc__ = " "
        annotated = Annotated[group, tyro.conf.arg(name=title, prefix_name=False)]  # type: ignore[valid-type]
        groups.append((f"group{len(groups)}", annotated, _default(group())))
    page = dataclasses.make_dataclass("Help", groups)
    tyro.cli(page, args=["--help"], description=description, config=(tyro.conf.OmitArgPrefixes,))


def _shown(hint: Any, shown: bool) -> Any:
    if not shown:
        return Annotated[hint, tyro.conf.Suppress]
    return Annotated[hint, TABLE_HELP] if get_origin(hint) is dict else hint


def _default(value: Any) -> Any:
    return dataclasses.field(default_factory=lambda: value)
