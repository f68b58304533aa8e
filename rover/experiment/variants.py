"""From the command line to each variant's checked settings."""

import itertools
import logging
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rover import rules
from rover.experiment.options import Options
from rover.run import recipe
from rover.run.checkpoint import Checkpoint
from rover.run.recipe import Values
from rover.system.errors import RoverError
from rover.system.flags import at_home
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
    "rehearse": "",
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
    resolve = partial(recipe.resumed, start.settings) if start else recipe.resolve
    found = []
    parsed: dict[str, tuple[Values, Values]] = {}  # a grid repeats its flags, and parsing is slow
    for name, pieces in _named(options).items():
        if pieces[0].startswith("@"):
            found.append(Request(name, pieces[0], at_home(pieces[0][1:])))
            continue
        label = f"variant {name!r}"
        parsed |= {piece: layers(label, piece) for piece in pieces if piece not in parsed}
        recipes, flags = zip(common, *(parsed[piece] for piece in pieces), strict=True)
        with blamed_on(label):
            settings = resolve(*recipes, *flags, options.budget)
            settings.require_whole_segments(rules.TRIAL_TICKS)
        found.append(Request(name, " ".join(pieces).strip(), settings))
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
            advice = f": give the experiment {RESERVED[name]}" * bool(RESERVED[name])
            raise RoverError(f"--{name} is not a variant's to set{advice}")
    if left_out := [name for name in ("seed", *recipe.MACHINE) if name in from_recipe]:
        log.info("%s: leaving out the recipe's %s.", label, ", ".join(left_out))
    return {name: value for name, value in from_recipe.items() if name not in left_out}, given


@contextmanager
def blamed_on(label: str) -> Iterator[None]:
    try:
        yield
    except RoverError as error:
        raise RoverError(f"{label}: {error}") from error


def _named(options: Options) -> dict[str, list[str]]:
    """Each variant's flags, and then each of those of its point of the grid, by its name."""
    if not (options.variants or options.grid):
        raise RoverError('give variants, such as base= "patient=--gamma 0.99", or a --grid')
    pairs = [_split(text, "a variant is NAME=FLAGS") for text in options.variants or ["base="]]
    shared = "" if pairs[0][1].startswith("@") else pairs[0][1]
    points = itertools.islice(_grid(options.grid), MOST_VARIANTS)
    asked = [(name, [flags]) for name, flags in pairs]
    asked += [(name, [shared, *point]) for name, point in points]
    if len(asked) > MOST_VARIANTS:
        raise RoverError(f"an experiment has at most {MOST_VARIANTS} variants")
    named: dict[str, list[str]] = {}
    for name, pieces in asked:
        if not (name.isprintable() and re.fullmatch(r"[^-./ ][^/]*", name)):
            raise RoverError(
                f"{name!r} cannot name a variant's folder: use printable characters other than /, "
                "and do not begin with a dot, a dash or a space"
            )
        if len(name.encode()) > LONGEST_NAME:
            raise RoverError(f"the name {name[:20]}... is longer than {LONGEST_NAME} bytes")
        if name in named:
            raise RoverError(f"two variants are named {name!r}")
        named[name] = pieces
    return named


def _grid(axes: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    choices = {}
    for axis in axes:
        setting, values = _split(axis, "--grid takes SETTING=A,B,...")
        if (setting := setting.replace("_", "-")) in choices:
            raise RoverError(f"--grid names {setting} twice")
        choices[setting] = [(setting, value.strip()) for value in values.split(",")]
    for point in itertools.product(*choices.values()) if axes else ():
        name = ",".join(f"{setting}={value}" for setting, value in point)
        yield re.sub(r"[/\s]", "_", name), [f"--{setting} {value}" for setting, value in point]


def _split(text: str, form: str) -> tuple[str, str]:
    name, sign, rest = text.partition("=")
    if not (name and sign):
        raise RoverError(f"{form}, not {text!r}")
    return name, rest.strip()
