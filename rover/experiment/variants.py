"""From the command line to each variant's checked settings."""

import itertools
import logging
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rover import rules
from rover.errors import RoverError
from rover.experiment.options import Options
from rover.training import recipe
from rover.training.recipe import Values
from rover.training.run.checkpoint import Checkpoint
from rover.training.settings import Settings

log = logging.getLogger(__name__)
MOST_VARIANTS, LONGEST_NAME = 64, 200  # the name in bytes, so that its folder's fits
# What no variant may set, and the flag of the experiment that does.
RESERVED = {
    "seed": "--seeds",
    "output": "--output",
    "seconds": "--seconds",
    "ticks": "--ticks",
    "resume": "--start",
    "evaluate": "--splits",
}


@dataclass(frozen=True)
class Request:
    """A variant as it was asked for: either settings to train, or a folder of kept runs."""

    name: str
    flags: str
    source: Settings | Path


def requests(
    options: Options, common: tuple[Values, Values], start: Checkpoint | None
) -> list[Request]:
    """The base comes first."""
    inherited = recipe.typed(start.settings) if start else {}
    common_recipe, common_flags = common
    found = []
    for name, flags in _named(options).items():
        if flags.startswith("@"):
            found.append(Request(name, flags, Path(flags[1:]).expanduser()))
            continue
        own_recipe, own_flags = layers(label := f"variant {name!r}", flags)
        with blamed_on(label):
            settings = recipe.resolve(
                inherited, common_recipe, own_recipe, common_flags, own_flags, options.budget
            )
            settings.require_whole_segments(rules.TRIAL_TICKS)
            if start and "init" in own_flags | common_flags:
                raise RoverError("--init and --start both give the first weights: choose one")
        found.append(Request(name, flags, settings))
    return found


def layers(label: str, flags: str) -> tuple[Values, Values]:
    """The values of the recipe that `flags` name, less its seed and machine, and their own."""
    with blamed_on(label):
        try:
            from_recipe, given = recipe.requested(shlex.split(flags))
        except ValueError as error:
            raise RoverError(f"cannot read the flags {flags!r}: {error}") from error
        except SystemExit as error:  # the parser has said what is wrong with them
            raise RoverError(f"train.py cannot train with the flags {flags!r}") from error
        for name in given.keys() & RESERVED:
            raise RoverError(
                f"--{name} is not a variant's to set: give the experiment {RESERVED[name]}"
            )
    if left_out := [name for name in ("seed", *recipe.MACHINE) if name in from_recipe]:
        log.info("%s: leaving out the recipe's %s.", label, ", ".join(left_out))
    return {name: value for name, value in from_recipe.items() if name not in left_out}, given


@contextmanager
def blamed_on(label: str) -> Iterator[None]:
    try:
        yield
    except RoverError as error:
        raise RoverError(f"{label}: {error}") from error


def _named(options: Options) -> dict[str, str]:
    """Each variant's flags, by its name."""
    if not (options.variants or options.grid):
        raise RoverError('give variants, such as base= "patient=--gamma 0.99", or a --grid')
    pairs = [_split(text, "a variant is NAME=FLAGS") for text in options.variants or ["base="]]
    pairs += itertools.islice(_grid(options.grid, pairs[0][1]), MOST_VARIANTS)
    if len(pairs) > MOST_VARIANTS:
        raise RoverError(f"an experiment has at most {MOST_VARIANTS} variants")
    named: dict[str, str] = {}
    for name, flags in pairs:
        if not (name.isprintable() and re.fullmatch(r"[^-./ ][^/]*", name)):
            raise RoverError(
                f"{name!r} cannot name a variant's folder: use printable characters other than /, "
                "and do not begin with a dot, a dash or a space"
            )
        if len(name.encode()) > LONGEST_NAME:
            raise RoverError(f"the name {name[:20]}... is longer than {LONGEST_NAME} bytes")
        if name in named:
            raise RoverError(f"two variants are named {name!r}")
        named[name] = flags
    return named


def _grid(axes: tuple[str, ...], base_flags: str) -> Iterator[tuple[str, str]]:
    choices = {}
    for axis in axes:
        setting, values = _split(axis, "--grid takes SETTING=A,B,...")
        if (setting := setting.replace("_", "-")) in choices:
            raise RoverError(f"--grid names {setting} twice")
        choices[setting] = [(setting, value.strip()) for value in values.split(",")]
    shared = "" if base_flags.startswith("@") else base_flags
    for point in itertools.product(*choices.values()) if axes else ():
        name = ",".join(f"{setting}={value}" for setting, value in point)
        flags = " ".join(f"--{setting} {value}" for setting, value in point)
        yield re.sub(r"[/\s]", "_", name), f"{shared} {flags}".strip()


def _split(text: str, form: str) -> tuple[str, str]:
    name, sign, rest = text.partition("=")
    if not (name and sign):
        raise RoverError(f"{form}, not {text!r}")
    return name, rest.strip()
