"""Runs the product's commands as a user would."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from rover import rules
from rover.errors import RoverError

ROOT = Path(__file__).parent.parent


def python(*arguments: object) -> str:
    """Run this interpreter to the end, and return what it printed."""
    command = [sys.executable, *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode:
        raise RoverError(f"{' '.join(command)} failed:\n{finished.stderr}")
    return finished.stdout


def train(output: Path, seconds: float, seed: int, *flags: object) -> None:
    python(ROOT / "train.py", "--output", output, "--seconds", seconds, "--seed", seed, *flags)


def evaluate(output: Path, trials: int, *flags: object) -> dict[str, Any]:
    policy = output / rules.POLICY_NAME
    printed = python(ROOT / "evaluate.py", policy, "--trials", trials, "--json", *flags)
    return dict(json.loads(printed))
