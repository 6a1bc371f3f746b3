"""`--help`, which Tyro draws from the settings and their sentences."""

import dataclasses
import inspect
from typing import Annotated, Any, get_origin, get_type_hints

import tyro

from cleanjax.config.sentences import sentences
from cleanjax.config.settings import Settings
from cleanjax.config.values import Words, convert

TABLE_HELP = tyro.constructors.PrimitiveConstructorSpec(
    nargs="*",
    metavar="KEY=VALUE ...",
    instance_from_str=lambda words: convert(Words(words), dict[str, Any]),
    is_instance=lambda table: isinstance(table, dict),
    str_from_instance=lambda table: [f"{key}={value}" for key, value in table.items()] or ["none"],
)


def flag_groups(args_class: type[Settings]) -> dict[str, list[str]]:
    """The names of the settings under each heading, with the algorithm's own first."""
    groups: dict[str, list[str]] = {"algorithm": []}
    for owner in reversed(args_class.__mro__):
        listed = {name for names in groups.values() for name in names}
        if own := [name for name in inspect.get_annotations(owner) if name not in listed]:
            title = "algorithm" if issubclass(owner, Settings) else str(owner.__doc__).lower()
            groups.setdefault(title, []).extend(own)
    return {title: names for title, names in groups.items() if names}


def show_help(defaults: Settings, description: str) -> None:
    """Prints every flag in its group, with the defaults that hold for the task, and exits."""
    args_class, hints = type(defaults), get_type_hints(type(defaults))
    groups: list[Any] = []
    described = sentences(args_class)
    for title, own in flag_groups(args_class).items():
        # Each group is the whole class with the other groups hidden, so that Tyro finds any comment on a field too.
        fields = [
            (name, _shown(hint, name in own, described.get(name)), _default(getattr(defaults, name)))
            for name, hint in hints.items()
        ]
        group = dataclasses.make_dataclass(f"Group{len(groups)}", fields, bases=(args_class,), frozen=True)
        group.__doc__ = " "
        annotated = Annotated[group, tyro.conf.arg(name=title, prefix_name=False)]  # type: ignore[valid-type]
        groups.append((f"group{len(groups)}", annotated, _default(group())))
    page = dataclasses.make_dataclass("Help", groups)
    tyro.cli(page, args=["--help"], description=description, config=(tyro.conf.OmitArgPrefixes,))


def _shown(hint: Any, shown: bool, sentence: str | None) -> Any:
    if not shown:
        return Annotated[hint, tyro.conf.Suppress]
    explained = tyro.conf.arg(help=sentence)
    return Annotated[hint, explained, TABLE_HELP] if get_origin(hint) is dict else Annotated[hint, explained]


def _default(value: Any) -> Any:
    return dataclasses.field(default_factory=lambda: value)
