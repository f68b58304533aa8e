"""Finds the policy that a command was given, without loading torch."""

from pathlib import Path

from rover import rules
from rover.errors import RoverError


def policy_file(path: Path) -> Path:
    """The weights file at `path`, or in the run's folder `path`. It must exist."""
    file = path / rules.POLICY_NAME if path.is_dir() else path
    if not file.is_file():
        cause = "not a file" if file.exists() else "no such file"
        raise RoverError(f"{file}: {cause}; expected a weights file such as {rules.POLICY_NAME}")
    return file
