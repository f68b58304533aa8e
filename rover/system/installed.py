"""The commands for the two scripts, which the installed package keeps in `rover/scripts/`."""

import os
import sys

import rover


def train() -> None:
    _become("train.py")


def evaluate() -> None:
    _become("evaluate.py")


def _become(script: str) -> None:
    os.execv(sys.executable, [sys.executable, str(rover.SCRIPTS / script), *sys.argv[1:]])
