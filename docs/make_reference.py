"""Writes docs/reference.md from the code. Run it after changing a flag or a public name."""

import dataclasses
import inspect
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cleanjax
from cleanjax import api, presets
from cleanjax.benchmark.plan.options import SweepOptions
from cleanjax.cli.help import flag_groups
from cleanjax.cli.policy_commands import EvalArgs, ExportArgs, RecordArgs
from cleanjax.config.defaults import layered
from cleanjax.config.sentences import sentences
from cleanjax.config.settings import Settings, flag

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# Reference

This page lists the flags of the commands, and the Python names. `python docs/make_reference.py` writes it from the
code. The flags of `cleanjax report` are under [Reports](sweeps.md#reports).

## Training flags

These are the flags of `cleanjax ppo`, `cleanjax impala` and `cleanjax appo`. With underscores, they are also the
keywords of `cleanjax.train`. A default that "varies" depends on the algorithm or on the kind of environment, and
`cleanjax ppo --env-id ID --help` shows the one that holds for a task.
"""


def typed(value: Any) -> str:
    """A value as it is written on the command line."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple | dict):
        return f"`{' '.join(map(str, value))}`" if value else "empty"
    return f"`{value}`"


def table(rows: Iterable[tuple[str, set[str], str]]) -> Iterator[str]:
    yield "| Flag | Default | Meaning |\n|---|---|---|"
    for name, defaults, meaning in rows:
        yield f"| `{flag(name)}` | {defaults.pop() if len(defaults) == 1 else 'varies'} | {meaning} |"
    yield ""


def training_flags() -> Iterator[str]:
    def rows(algorithms: list[str], names: list[str]) -> Iterator[tuple[str, set[str], str]]:
        families = presets.read("families")["families"]
        cases = [layered(api.ALGORITHMS[each].Args, each, [family], {}) for each in algorithms for family in families]
        return (
            (name, {typed(getattr(args, name)) for args in cases}, sentences(type(cases[0]))[name]) for name in names
        )

    for algorithm, script in api.ALGORITHMS.items():
        yield f"### {algorithm.upper()} only\n"
        yield from table(rows([algorithm], flag_groups(script.Args)["algorithm"]))
    for title, names in flag_groups(Settings).items():
        yield f"### {title.capitalize()}\n"
        yield from table(rows(list(api.ALGORITHMS), names))


def other_commands() -> Iterator[str]:
    for command, args_class in {"eval": EvalArgs, "record": RecordArgs, "export": ExportArgs}.items():
        yield f"## `cleanjax {command} RUN_DIR`\n\n{args_class.__doc__}\n"
        defaults, meanings = vars(args_class(Path())), sentences(args_class)
        yield from table((name, {typed(defaults[name])}, meanings[name]) for name in defaults if name != "run_dir")
    yield "## `cleanjax benchmark`\n\n[Sweeps](sweeps.md) has the flags that say what to run. These say how.\n"
    options = dataclasses.fields(SweepOptions)
    yield from table((option.name, {typed(option.default)}, option.metadata["help"]) for option in options)


def function_entry(name: str, function: Any) -> Iterator[str]:
    """Its docstring, in which a line of the form `parameter: sentence` becomes a bullet."""
    parameters = inspect.signature(function).parameters
    own = [each for each in parameters.values() if each.name != "self" and each.default is not ...]
    signature = inspect.Signature([each.replace(annotation=each.empty) for each in own])
    yield f"`{name}{signature}`\n"
    for line in (inspect.getdoc(function) or "").splitlines():
        parameter, _, sentence = line.partition(": ")
        if parameter not in parameters:
            yield line
        elif parameters[parameter] in own:
            yield f"- `{parameter}`: {sentence}"
    yield ""


def python_names() -> Iterator[str]:
    yield "## Python\n"
    for name in sorted(cleanjax.__all__, key=lambda name: (name[0].isupper(), name != "train")):
        item = getattr(cleanjax, name)
        yield f"### `cleanjax.{name}`\n"
        if not inspect.isclass(item):
            yield from function_entry(name, item)
            continue
        yield f"{inspect.getdoc(item)}\n"
        if dataclasses.is_dataclass(item):
            yield from (f"- `{field}`: {sentence}" for field, sentence in sentences(item).items())
            yield ""
        for method in ("act", "value", "reset") if item is cleanjax.TrainedPolicy else ():
            yield from function_entry(f"policy.{method}", getattr(item, method))


def page() -> str:
    return "\n".join([INTRODUCTION, *training_flags(), *other_commands(), *python_names()]).replace("\n\n\n", "\n\n")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
