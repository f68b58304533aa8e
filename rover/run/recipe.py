"""Where a run's settings come from: defaults, then a checkpoint, then a recipe, then flags.

A recipe is a TOML file with the names of `Settings`. Nothing here loads torch.
"""

import logging
import math
import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec
import tomli_w

from rover.system import flags
from rover.system.errors import RoverError, clear_errors, nearest
from rover.system.files import policy_file
from rover.training.settings import Settings

log = logging.getLogger(__name__)
Values = dict[str, Any]
RECIPE_NAME = "recipe.toml"
# `./run submit --recipe` packs one here, and it then stands in for the defaults.
SUBMITTED = Path(__file__).parents[2] / "submitted.toml"
MAX_BYTES = 2**16
ACTIONS = ("resume", "recipe", "evaluate", "rehearse")  # things to do once, which no recipe holds
BUDGET = ("seconds", "ticks")
PLACE = ("output", "device", "workers", "fuse")  # of one start on one machine: flags only
MACHINE = (*BUDGET, *PLACE, "exports", "simulator")  # what the platform decides for itself
_HINTS = get_type_hints(Settings)


def requested(arguments: Sequence[str] | None = None) -> list[Values]:
    """What the command line asks for: its recipe's values, and then its flags'."""
    parsed, names = flags.parse_given(Settings, arguments)
    given = {name: getattr(parsed, name) for name in names}
    if given.get("slots") or given.get("minibatches"):
        given.setdefault("batch_for", None)
    if parsed.fuse and parsed.device == "cpu":
        raise RoverError("--fuse compiles for a GPU, so --device cpu would not use it")
    return [read(parsed.recipe) if parsed.recipe else {}, given]


def resolve(*layers: Mapping[str, Any]) -> Settings:
    """The defaults, with each layer over the last. Seconds and ticks make one budget."""
    settings = Settings()
    for layer in (read(SUBMITTED) if SUBMITTED.is_file() else {}, *layers):
        if any(layer.get(name) is not None for name in BUDGET):
            settings = replace(settings, seconds=math.inf, ticks=None)
        settings = replace(settings, **layer)
    settings.validate()
    return settings


def refuse_typos() -> None:
    """Exit with a message if the command line is wrong. Under torchrun only rank 0's counts."""
    with clear_errors():
        if os.environ.get("RANK", "0") == "0":
            settings = resolve(*requested())
            if settings.init and not settings.resume:
                policy_file(settings.init)


def values_of(settings: Settings) -> Values:
    """All that a recipe can hold, as plain values."""
    return {
        name: str(value.absolute()) if isinstance(value, Path) else value
        for name, value in asdict(settings).items()
        if name not in (*ACTIONS, *PLACE)
    }


def to_toml(values: Mapping[str, Any]) -> str:
    """TOML has no None, so a setting that is left to the trainer is left out.

    Tables are written in line, so that a setting added at the end is not taken for one of theirs.
    """

    def line(name: str, value: Any) -> str:
        if not isinstance(value, dict):
            return tomli_w.dumps({name: value}).strip()
        return f"{name} = {{{', '.join(line(*item) for item in value.items())}}}"

    return "".join(f"{line(name, value)}\n" for name, value in values.items() if value is not None)


def read(path: Path) -> Values:
    """The checked values of a recipe, or of the one in a run's folder."""
    path = path / RECIPE_NAME if path.is_dir() else path
    if not path.is_file():
        raise RoverError(f"{path}: no such file; expected a recipe such as a run's {RECIPE_NAME}")
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise RoverError(f"a recipe has at most {MAX_BYTES:,} bytes, and this has {size:,}")
        values = typed(tomllib.loads(path.read_text("utf-8-sig")))
        if left_out := [f"{name} = {values.pop(name)}" for name in PLACE if name in values]:
            log.info("%s: leaving out %s, which only flags can set.", path, ", ".join(left_out))
        replace(Settings(), **values).validate()
    except UnicodeDecodeError as error:
        raise RoverError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise RoverError(f"{path} is not TOML: {error}") from error
    except RoverError as error:
        raise RoverError(f"{path}: {error}") from error
    return values


def resumed(saved: Mapping[str, Any], *layers: Mapping[str, Any]) -> Settings:
    """A checkpoint's settings, under `layers`."""
    settings = resolve(before := typed(saved), *layers)
    if settings.init and settings.init.absolute() != before.get("init"):
        raise RoverError("--init would not be read: the checkpoint has weights of its own")
    return settings


def typed(plain: Mapping[str, Any]) -> Values:
    """Plain values as the types of `Settings`. A name may be spelt as its flag is."""
    values, names = {}, [name for name in _HINTS if name not in ACTIONS]
    for key, value in plain.items():
        name = key.removeprefix("--").replace("-", "_")
        if name in ACTIONS:
            raise RoverError(f"{key} cannot be in a recipe: give it as the flag --{name}")
        if isinstance(value, dict) and (inner := value.keys() & names):
            raise RoverError(f"{inner.pop()} belongs at the top, and not under [{key}]")
        if name not in names:
            raise RoverError(f"unknown setting {key!r}: did you mean {nearest(name, names)!r}?")
        if name in values:
            raise RoverError(f"{name} is given twice")
        values[name] = _convert(key, value, _HINTS[name])
    return values


def _convert(key: str, value: Any, hint: Any) -> Any:
    try:
        return msgspec.convert(value, hint, strict=False, dec_hook=lambda _, to: flags.at_home(to))
    except msgspec.ValidationError as error:
        literals = (one for one in (hint, *get_args(hint)) if get_origin(one) is Literal)
        choices = [choice for one in literals for choice in get_args(one)]
        why = f"it is one of {', '.join(choices)}" if choices else str(error).lower()
        raise RoverError(f"{key} cannot be {value!r}: {why}") from error
