"""A setting's value from whatever was given for it: typed words, a Python value, TOML or stored JSON."""

import ast
import difflib
import json
import os
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from cleanjax.config.peer_names import PEER_FLAGS
from cleanjax.config.settings import flag
from cleanjax.errors import UsageError

MULTIPLIERS = {"k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}
TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
# What a 64-bit counter and float32 hold.
LARGEST_WHOLE, FLOAT_RANGE = 2**63 - 1, (1.2e-38, 3.4e38)


class Words(list[str]):
    """What was typed after a flag."""


def read_settings(args_class: type, given: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Each value as its setting's type. A table that is given twice adds up. Raises with all problems at once."""
    hints, problems = get_type_hints(args_class), []
    settings: dict[str, Any] = {}
    for name, value in given:
        if name not in hints:
            problems.append(_unknown(name, hints))
            continue
        try:
            value = convert(value, hints[name])
        except ValueError as error:
            problems.append(f"{flag(name)} {error}")
        else:
            settings[name] = settings.get(name, {}) | value if get_origin(hints[name]) is dict else value
    if problems:
        raise UsageError(*problems)
    return settings


def convert(value: Any, hint: Any) -> Any:
    origin, options = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType) and len(options) == 2 and type(None) in options:
        text = " ".join(value) if isinstance(value, Words) else value
        if value is None or (isinstance(text, str) and text.lower() == "none"):
            return None
        return convert(value, next(option for option in options if option is not type(None)))
    if origin is tuple:
        return _sequence(value, options)
    if origin is dict:
        return {convert(key, options[0]): convert(item, options[1]) for key, item in _table(value).items()}
    if hint not in (bool, int, float, str, Path) and origin is not Literal:
        return _any_other(value, hint) if isinstance(value, Words) else value
    if isinstance(value, Words):
        if len(value) != 1 and (value or hint is not bool):
            raise ValueError(f"takes one value, not {len(value)}" + (f": {' '.join(value)}" if value else ""))
        value = value[0] if value else True
    if hint in (str, Path):
        return _text(value, hint)
    return _number(str(value), hint) if hint in (int, float) else _choice(str(value), hint)


def _unknown(name: str, hints: Mapping[str, Any]) -> str:
    if name in PEER_FLAGS:
        return f"{flag(name)} is called {PEER_FLAGS[name]} here"
    nearest = " or ".join(map(flag, difflib.get_close_matches(name, hints, n=2)))
    return f"{flag(name)} is not a setting; try {nearest or '--help'}"


def _text(value: Any, hint: type) -> Any:
    if not isinstance(value, str | os.PathLike):
        raise ValueError(f"takes text, not {value!r}")
    if not (text := os.fspath(value)):
        raise ValueError("is empty")
    if hint is Path and "://" in text:
        raise ValueError(f"must be a local folder, not the URL {text}")
    return hint(text)


def _choice(word: str, hint: Any) -> Any:
    known = TRUTH if hint is bool else {str(option).lower(): option for option in get_args(hint)}
    spelling = word.lower() if word.lower() in known else word.lower().replace("-", "_")
    if spelling not in known:
        raise ValueError(f"takes {'True or False' if hint is bool else ', '.join(known)}, not {word!r}")
    return known[spelling]


def _number(word: str, kind: type) -> Any:
    text = word.strip().lower()
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text) and kind is int:
        text = text.replace(",", "")
    multiplier = MULTIPLIERS.get(text[-1:], 1)
    try:
        number = Decimal(text[:-1] if multiplier > 1 else text) * multiplier
    except ArithmeticError:
        number = Decimal("nan")
    if not number.is_finite() or (kind is int and number != number.to_integral_value()):
        example = "a whole number, such as 128, 5e7 or 50M" if kind is int else "a number, such as 0.5 or 3e-4"
        raise ValueError(f"takes {example}, not {word!r}")
    smallest, largest = (1, LARGEST_WHOLE) if kind is int else FLOAT_RANGE
    if number and not smallest <= abs(number) <= largest:
        raise ValueError(f"cannot hold {word}: its size must be from {smallest:.2g} to {largest:.2g}")
    return kind(number)


def _sequence(value: Any, options: tuple[Any, ...]) -> tuple[Any, ...]:
    if isinstance(value, Words | str):
        value = re.findall(r"[^\s,\[\]()]+", value if isinstance(value, str) else " ".join(value))
    items = list(value) if isinstance(value, Iterable) else [value]
    kinds = [options[0]] * len(items) if ... in options else options
    if len(items) != len(kinds):
        raise ValueError(f"takes {len(kinds)} values, not {len(items)}")
    return tuple(map(convert, items, kinds, strict=True))


def _table(value: Any) -> Mapping[Any, Any]:
    """Reads JSON, a Python dictionary, or key=value pairs that are separated by spaces or commas."""
    if isinstance(value, Mapping):
        return value
    words = value if isinstance(value, Words) else [str(value)]
    text = " ".join(words).strip()
    if text.startswith("{"):
        if not isinstance(table := _literal(text), dict):
            raise ValueError(f"could not be read as JSON: {text}; key=value pairs need no quotes")
        return table
    pairs = [pair for word in words for pair in re.split(r"[,\s]+(?=[\w.]+=)", word.rstrip(","))]
    if not all("=" in pair for pair in pairs):
        raise ValueError(f"takes key=value pairs or JSON, not {text!r}")
    return {key: _literal(item) for key, _, item in (pair.partition("=") for pair in pairs)}


def _literal(text: str) -> Any:
    for read in (json.loads, ast.literal_eval):
        try:
            return read(text)
        except ValueError, SyntaxError:
            continue
    return text


def _any_other(words: Words, hint: Any) -> Any:
    """A script's own flag may have any type that Tyro knows."""
    import tyro

    try:
        return tyro.cli(hint, args=words, console_outputs=False)
    except SystemExit:
        raise ValueError(f"takes {getattr(hint, '__name__', hint)}, not {' '.join(words)!r}") from None
