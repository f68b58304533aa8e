"""The settings that the platform will train with, given that it passes no flags."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from rover.run import recipe
from rover.system.errors import RoverError
from rover.training.settings import PLATFORM_OUTPUT, Settings

HOUR = 3600
HOME_ONLY = {
    "init": "a submission may hold no weights",
    "leave_out": "the contest's simulator has no folds",
    "resume": "the platform has no run to resume",
    "recipe": "give the file to `./run submit --recipe`",
    "evaluate": "the ZIP has no evaluate.py",
    "rehearse": "the hour must outlast its faults",
}


def submitted(path: Path | None) -> tuple[dict[str, bytes], list[str]]:
    """The file that makes the recipe at `path` the default, if any, and lines on the settings."""
    values, lines = recipe.read(path) if path else {}, []
    if left_out := [f"{name} = {values.pop(name)}" for name in recipe.MACHINE if name in values]:
        lines.append(f"Left out of the recipe, as this machine's own: {', '.join(left_out)}.")
    standing = recipe.read(recipe.SUBMITTED) if recipe.SUBMITTED.is_file() else {}
    origins = dict.fromkeys(standing, recipe.SUBMITTED.name) | dict.fromkeys(values, str(path))
    values = standing | values
    origins = dict.fromkeys(asdict(Settings()), "rover/training/settings.py") | origins

    settings = recipe.resolve(values)
    for name, reason in _unusable(settings, values):
        value = getattr(settings, name)
        raise RoverError(f"{origins[name]}: {name} = {value} cannot be submitted: {reason}")
    # Any path that is left is a default, which the platform must work out for itself.
    values = {name: value for name, value in values.items() if not isinstance(value, Path)}
    files = {recipe.SUBMITTED.name: recipe.to_toml(values).encode()} if values else {}
    return files, [*lines, *_describe(settings, origins)]


def _unusable(settings: Settings, given: recipe.Values) -> Iterator[tuple[str, str]]:
    yield from ((name, why) for name, why in HOME_ONLY.items() if getattr(settings, name))
    if settings.output not in (PLATFORM_OUTPUT, Path("output")):
        yield "output", "the platform looks in /output"
    if settings.seconds > 2 * HOUR:
        yield "seconds", "the contest's longest round is two hours"
    for name, value in given.items():
        default = getattr(Settings(), name)
        if isinstance(value, Path) and value.absolute() != (default and Path(default).absolute()):
            yield name, "the platform has none of this machine's files"


def _describe(settings: Settings, origins: dict[str, str]) -> Iterator[str]:
    ticks = f"{settings.ticks:,.0f} ticks, within " if settings.ticks else ""
    too_long = ", which only a two-hour round allows" * (settings.seconds > HOUR)
    yield f"Budget on the platform: {ticks}{settings.seconds:,g} s{too_long}."
    for origin in dict.fromkeys(origins.values()):
        pairs = (
            f"{name}={value}"
            for name, value in asdict(settings).items()
            if origins[name] == origin and name not in (*HOME_ONLY, *recipe.BUDGET, "output")
        )
        text = f"From {origin}: {', '.join(pairs)}"
        yield textwrap.fill(text, 100, subsequent_indent="  ", break_on_hyphens=False)
