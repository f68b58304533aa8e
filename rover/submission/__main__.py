"""`python -m rover.submission`: build the ZIP, check it, and rehearse it."""

import os
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import tyro

from rover import rules
from rover.courses import Courses, choose_simulator
from rover.errors import RoverError, clear_errors, require_between
from rover.files import require_writable, staged
from rover.submission import archive

OVERRUN_SECONDS = 10


@dataclass(frozen=True)
class Options:
    """Build the contest's ZIP, check it against every rule, and train from it briefly."""

    output: Path = Path("submission.zip")
    """Where to put the ZIP. It is written only if it passes."""
    check: Path | None = None
    """Check and rehearse this ZIP instead of building one. The rehearsal runs its train.py."""
    seconds: float = 20.0
    """The rehearsal's budget, which includes compiling the embedded simulator."""


def rehearse(path: Path, seconds: float) -> str:
    """Train from the unpacked ZIP alone, in another working directory, and validate the result."""
    from rover import weights  # loads torch, which a refusal need not wait for
    from rover.training.run.logger import METRICS_NAME, read_metrics

    simulator = Courses(choose_simulator(None)).open(1)
    with tempfile.TemporaryDirectory(prefix="rover-rehearsal-") as temporary:
        source, elsewhere, output = (Path(temporary) / name for name in ("zip", "cwd", "output"))
        elsewhere.mkdir()
        with zipfile.ZipFile(path) as packed:
            packed.extractall(source)
        command = [
            sys.executable,
            source / "train.py",
            f"--seconds={seconds}",
            f"--output={output}",
        ]
        try:
            run = subprocess.run(
                list(map(str, command)),
                cwd=elsewhere,
                env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
                capture_output=True,
                text=True,
                timeout=seconds + OVERRUN_SECONDS,
            )
        except subprocess.TimeoutExpired as error:
            raise RoverError(f"the rehearsal overran its {seconds:g} s") from error
        if run.returncode:
            raise RoverError(f"the rehearsal failed with status {run.returncode}:\n{run.stderr}")
        weights.load(output / rules.POLICY_NAME, simulator.spec)
        lines = read_metrics(output / METRICS_NAME) if (output / METRICS_NAME).exists() else []
    if not lines or not lines[-1]["ticks"]:
        raise RoverError(f"the rehearsal did not get to train; try more --seconds:\n{run.stderr}")
    return f"{lines[-1]['ticks']:,} ticks on the {choose_simulator(None)} one, and a valid policy"


def approve(path: Path, name: Path, seconds: float) -> None:
    if problems := archive.check(path, str(name)):
        raise RoverError("\n  ".join((f"{name} would be refused:", *map(str, problems))))
    print(f"{name} keeps every rule. Rehearsing for {seconds:g} s...", flush=True)
    print(f"Rehearsal: {rehearse(path, seconds)}.")


def main() -> None:
    with clear_errors():
        options = tyro.cli(Options)
        require_between("seconds", options.seconds, 1)
        if options.check:
            approve(options.check, options.check, options.seconds)
            return
        require_writable(options.output, ".zip")
        with staged(options.output) as draft:
            archive.build(draft)
            approve(draft, options.output, options.seconds)
        print(f"Wrote {options.output} ({options.output.stat().st_size:,} bytes).")


if __name__ == "__main__":
    main()
