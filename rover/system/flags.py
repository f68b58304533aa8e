"""The command line of every tool: a dataclass's fields as flags, none of which is lost."""

import os
import sys
import typing
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tyro

from rover.system.errors import RoverError


def parse[Options: Any](options: type[Options], arguments: Sequence[str] | None = None) -> Options:
    """`tyro.cli`, where `~` is home in every path, and a repeated flag adds up or is refused."""
    return parse_given(options, arguments)[0]


def parse_given[Options: Any](
    options: type[Options], arguments: Sequence[str] | None = None
) -> tuple[Options, set[str]]:
    """Also returns the names of the fields that were given."""
    hints = typing.get_type_hints(options).items()
    kinds = {name: typing.get_origin(hint) or hint for name, hint in hints}
    groups: list[tuple[str, list[str]]] = [("", [])]  # each flag's field and words
    for word in sys.argv[1:] if arguments is None else arguments:
        name = word.partition("=")[0].removeprefix("--").replace("-", "_")
        name = name if name in kinds else name.removeprefix("no_")
        if word.startswith("--") and name.isidentifier():
            groups.append((name, []))
        groups[-1][1].append(word)

    first: dict[str, list[str]] = {}
    for name, words in groups[1:]:
        kind = kinds.get(name)  # None for a flag that is not named as its field is
        if kind in (tuple, list, dict):
            words[:1] = words[0].split("=", 1)
        if (earlier := first.setdefault(name, words)) is words:
            continue
        if kind in (tuple, list, dict):
            earlier += words[1:]
            words.clear()
        elif _value(earlier, kind) != _value(words, kind):
            raise RoverError(f"{' '.join(earlier)} and {' '.join(words)} conflict: give one")
    for name, words in first.items():
        if kinds.get(name) is dict and len(set(words[1::2])) < len(words[1::2]):
            raise RoverError(f"{' '.join(words)} gives one name two values")

    parsed = tyro.cli(options, args=[word for _, words in groups for word in words])
    paths = {name: at_home(one) for name, one in vars(parsed).items() if isinstance(one, Path)}
    return replace(parsed, **paths), first.keys() & kinds


def at_home(path: Path | str) -> Path:
    """A shell leaves `~` alone after an equals sign, and in quotes."""
    return Path(os.path.expanduser(path))


def _value(words: list[str], kind: object) -> object:
    return "no" in words[0][:4] if kind is bool else [*words[0].split("=", 1), *words[1:]][1:2]
