"""Runs the product's scripts as a user would."""

import ctypes
import json
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import rover
from rover import rules
from rover.system.errors import RoverError
from rover.system.processes import die_with_parent


def python(*arguments: object, log: Path | None = None) -> str:
    """Run this interpreter to the end, and return what it printed. It dies if its caller does.

    With a `log`, its standard error is added to that file, and a failure gives just the last line.
    """
    command = [sys.executable, *map(str, arguments)]
    with log.open("ab") if log else nullcontext(subprocess.PIPE) as errors:
        finished = subprocess.run(
            command,
            stdout=subprocess.PIPE,
            stderr=errors,
            errors="replace",
            preexec_fn=die_with_parent,
        )
    if finished.returncode < 0:
        raise RoverError(f"{command[1]} was ended: {signal.strsignal(-finished.returncode)}")
    if finished.returncode and log:
        last_line = log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
        raise RoverError(last_line.removeprefix("error: "))
    if finished.returncode:
        raise RoverError(f"{' '.join(command)} failed:\n{finished.stderr}")
    return finished.stdout


def train(output: Path, *flags: object, log: Path | None = None) -> None:
    python(rover.SCRIPTS / "train.py", "--output", output.absolute(), *flags, log=log)


def evaluate(output: Path, trials: int, *flags: object, log: Path | None = None) -> dict[str, Any]:
    script, policy = rover.SCRIPTS / "evaluate.py", output.absolute() / rules.POLICY_NAME
    printed = python(script, policy, "--trials", trials, "--json", *flags, log=log)
    return dict(json.loads(printed.splitlines()[-1]))  # the user's code may have printed before it


def has_gpu() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:  # no driver, so there is no need to wait for torch
        return False
    return python("-c", "import torch; print(torch.cuda.device_count())").strip() != "0"
