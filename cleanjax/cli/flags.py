"""Splits a command line into settings and their words. `config.values` reads the words, as it reads any value."""

import re
from collections.abc import Sequence
from typing import Any, get_type_hints

from cleanjax.config.values import TRUTH, Words, read_settings
from cleanjax.errors import UsageError

HELP = ("--help", "-h")


def parse_flags(args_class: type, argv: Sequence[str], positional: str | None = None) -> dict[str, Any]:
    """The settings that `argv` gives, and only those. A word that belongs to no flag is `positional`."""
    hints, problems = get_type_hints(args_class), []
    flags: list[tuple[str, Words]] = []

    def is_full(name: str, words: Words, word: str) -> bool:
        return bool(words) and "=" not in word if hints.get(name) is not bool else word.lower() not in TRUTH

    for word in argv:
        # Word processors turn two hyphens into a dash.
        word = re.sub("^[\u2013\u2014]-?(?=[a-z])", "--", word)
        if word in HELP:
            continue
        if word.startswith("--") and len(word) > 2:
            typed, equals, value = word.partition("=")
            name = typed.lstrip("-").replace("-", "_")
            if name.startswith("no_") and hints.get(name[3:]) is bool and not equals:
                flags.append((name[3:], Words(["false"])))
            else:
                flags.append((name, Words([value] if equals else [])))
        elif positional and (not flags or is_full(*flags[-1], word)):
            flags.append((positional, Words([word])))
            positional = None
        elif flags:
            flags[-1][1].append(word)
        else:
            problems.append(f"{word!r} belongs to no flag; an environment is named as --env-id {word}")
    try:
        settings = read_settings(args_class, flags)
    except UsageError as error:
        problems += error.problems
    if problems:
        raise UsageError(*problems)
    return settings
