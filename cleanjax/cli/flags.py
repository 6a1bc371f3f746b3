"""The command line. Tyro parses it, after the ways in which people really type have been tidied."""

import ast
import dataclasses
import difflib
import json
import re
import types
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import tyro

from cleanjax.config.settings import Settings, flag
from cleanjax.errors import UsageError

MULTIPLIERS = {"k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}
TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
TABLE_HELP = tyro.constructors.PrimitiveConstructorSpec(
    nargs="*",
    metavar="KEY=VALUE ...",
    instance_from_str=lambda words: _table(words, str, Any),
    is_instance=lambda table: isinstance(table, dict),
    str_from_instance=lambda table: [f"{key}={value}" for key, value in table.items()] or ["none"],
)
# Sample Factory's, RLlib's and Cleanba's names for what has another name here.
PEER_FLAGS = {
    "env": "--env-id",
    "experiment": "--exp-name",
    "train_dir": "--run-dir",
    "device": "--platform",
    "cuda": "--platform",
    "rollout": "--num-steps",
    "rollout_fragment_length": "--num-steps",
    "ppo_epochs": "--update-epochs",
    "num_epochs": "--update-epochs",
    "num_sgd_iter": "--update-epochs",
    "num_batches_per_epoch": "--num-minibatches",
    "batch_size": "--num-minibatches (a minibatch is num-envs x num-steps / num-minibatches)",
    "train_batch_size": "--num-envs and --num-steps",
    "train_for_env_steps": "--total-timesteps (in agent steps, not frames)",
    "num_workers": "--num-actor-threads or --env-workers",
    "num_envs_per_worker": "--local-num-envs",
    "worker_num_splits": "--async-batch-size",
    "async_rl": "--concurrency",
    "serial_mode": "--no-concurrency",
    "lr": "--learning-rate",
    "lambda": "--gae-lambda",
    "ppo_clip_ratio": "--clip-coef",
    "clip_param": "--clip-coef",
    "ppo_clip_value": "--value-clip",
    "clip_vloss": "--value-clip",
    "exploration_loss": "--exploration",
    "exploration_loss_coeff": "--ent-coef",
    "entropy_coeff": "--ent-coef",
    "value_loss_coeff": "--vf-coef",
    "vf_loss_coeff": "--vf-coef",
    "grad_clip": "--max-grad-norm",
    "use_rnn": "--recurrent",
    "use_lstm": "--recurrent lstm",
    "rnn_type": "--recurrent",
    "rnn_size": "--recurrent-size",
    "rnn_num_layers": "--recurrent-layers",
    "recurrence": "--bptt-length",
    "with_vtrace": "--vtrace",
    "nonlinearity": "--activation",
    "encoder_mlp_layers": "--hiddens",
    "encoder_conv_architecture": "--network",
    "policy_initialization": "--weight-init",
    "actor_critic_share_weights": "--no-separate-critic",
    "normalize_input": "--normalize-obs",
    "normalize_returns": "--normalize-value",
    "save_every_sec": "--checkpoint-every-seconds",
    "with_wandb": "--track",
}


def parse_flags(args_class: type, argv: Sequence[str], positional: str | None = None) -> dict[str, Any]:
    """The settings that `argv` gives, and only those. A word that belongs to no flag is `positional`."""
    hints = get_type_hints(args_class)
    tidied: dict[str, list[str]] = {}
    tables: dict[str, dict[Any, Any]] = {}
    problems: list[str] = []
    for typed, words in _split(argv, hints, positional, problems):
        name = _name(typed)
        if name.startswith("no_") and hints.get(name[3:]) is bool and not words:
            name, words = name[3:], ["false"]
        if name not in hints:
            problems.append(_unknown(typed, name, hints))
            continue
        try:
            if get_origin(hints[name]) is dict:
                tables[name] = tables.get(name, {}) | _table(words, *get_args(hints[name]))
            else:
                tidied[name] = _tidy(words, hints[name])
        except ValueError as error:
            problems.append(f"{flag(name)} {error}")
    if problems:
        raise UsageError(*problems)

    given = dataclasses.make_dataclass("Flags", [(name, hints[name]) for name in tidied])
    words = [word for name, values in tidied.items() for word in _spelled(name, values)]
    return vars(tyro.cli(given, args=words, config=(tyro.conf.FlagConversionOff,))) | tables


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


def _split(
    argv: Sequence[str], hints: dict[str, Any], positional: str | None, problems: list[str]
) -> list[tuple[str, list[str]]]:
    """Each flag as it was typed, with its words."""

    def full(typed: str, words: list[str], word: str) -> bool:
        hint = hints.get(_name(typed).removeprefix("no_"))
        return word.lower() not in TRUTH if hint is bool else bool(words) and "=" not in word

    flags: list[tuple[str, list[str]]] = []
    for word in argv:
        # Word processors turn two hyphens into a dash.
        word = re.sub("^[\u2013\u2014]-?(?=[a-z])", "--", word)
        if word.startswith("--") and len(word) > 2:
            name, equals, value = word.partition("=")
            flags.append((name, [value] if equals else []))
        elif positional and (not flags or full(*flags[-1], word)):
            flags.append((flag(positional), [word]))
            positional = None
        elif flags:
            flags[-1][1].append(word)
        else:
            problems.append(f"{word!r} belongs to no flag; an environment is named as --env-id {word}")
    return flags


def _name(typed: str) -> str:
    return typed.lstrip("-").replace("-", "_")


def _spelled(name: str, values: list[str]) -> list[str]:
    return [f"{flag(name)}={values[0]}"] if len(values) == 1 else [flag(name), *values]


def _unknown(typed: str, name: str, hints: dict[str, Any]) -> str:
    if name in PEER_FLAGS:
        return f"{typed} is called {PEER_FLAGS[name]} here"
    nearest = " or ".join(map(flag, difflib.get_close_matches(name, hints, n=2)))
    return f"{typed} is not a flag; try {nearest or '--help'}"


def _tidy(words: list[str], hint: Any) -> list[str]:
    """The words that Tyro expects for a value of type `hint`."""
    options = get_args(hint)
    if get_origin(hint) in (Union, types.UnionType) and len(options) == 2 and type(None) in options:
        none = [word.lower() for word in words] == ["none"]
        return ["None"] if none else _tidy(words, next(option for option in options if option is not type(None)))
    if get_origin(hint) is tuple:
        items = re.findall(r"[^\s,\[\]()]+", " ".join(words))
        if ... not in options and len(items) != len(options):
            raise ValueError(f"takes {len(options)} values, not {len(items)}")
        return [tidy for item in items for tidy in _tidy([item], options[0])]
    if hint is bool and not words:
        return ["True"]
    if hint not in (bool, int, float, str, Path) and get_origin(hint) is not Literal:
        return words
    if len(words) != 1:
        raise ValueError(f"takes one value, not {len(words)}" + (f": {' '.join(words)}" if words else ""))
    return [_tidy_word(words[0], hint)]


def _tidy_word(word: str, hint: Any) -> str:
    if hint is Path and "://" in word:
        raise ValueError(f"must be a local folder, not the URL {word}")
    if hint in (str, Path):
        if not word:
            raise ValueError("is empty")
        return word
    if hint in (int, float):
        return str(_number(word, hint))
    known = TRUTH if hint is bool else {str(option).lower(): option for option in get_args(hint)}
    spelling = word.lower() if word.lower() in known else word.lower().replace("-", "_")
    if spelling not in known:
        raise ValueError(f"takes {'True or False' if hint is bool else ', '.join(known)}, not {word!r}")
    return str(known[spelling])


def _number(word: str, kind: type) -> Any:
    text = word.strip().lower()
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text) and kind is int:
        text = text.replace(",", "")
    multiplier = MULTIPLIERS.get(text[-1:], 1)
    try:
        number = Decimal(text[:-1] if multiplier > 1 else text) * multiplier
        if number.is_finite() and abs(number) < 10**30 and (kind is float or number == int(number)):
            return kind(number)
    except (InvalidOperation, ArithmeticError):
        pass
    example = "a whole number, such as 128, 5e7 or 50M" if kind is int else "a number, such as 0.5 or 3e-4"
    raise ValueError(f"takes {example}, not {word!r}")


def _table(words: list[str], key_type: Any, value_type: Any) -> dict[Any, Any]:
    """Reads JSON, a Python dictionary, or key=value pairs that are separated by spaces or commas."""
    text = " ".join(words).strip()
    if text.startswith("{"):
        table = _literal(text)
        if not isinstance(table, dict):
            raise ValueError(f"could not be read as JSON: {text}; key=value pairs need no quotes")
    else:
        pairs = [pair for word in words for pair in re.split(r"[,\s]+(?=[\w.]+=)", word.rstrip(","))]
        if not all("=" in pair for pair in pairs):
            raise ValueError(f"takes key=value pairs or JSON, not {text!r}")
        table = {key: _literal(value) for key, _, value in (pair.partition("=") for pair in pairs)}

    def typed(item: Any, kind: Any) -> Any:
        return _number(str(item), kind) if kind in (int, float) else item

    return {typed(key, key_type): typed(value, value_type) for key, value in table.items()}


def _literal(text: str) -> Any:
    for read in (json.loads, ast.literal_eval):
        try:
            return read(text)
        except (ValueError, SyntaxError):
            continue
    return text
