"""Runs the product's commands as a user would."""

from pathlib import Path

from rover.experiment import commands
from rover.experiment.commands import evaluate, python

__all__ = ["ROOT", "evaluate", "python", "train"]
ROOT = Path(__file__).parent.parent


def train(output: Path, seconds: float, seed: int, *flags: object) -> None:
    commands.train(output, "--seconds", seconds, "--seed", seed, *flags)
