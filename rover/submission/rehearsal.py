"""Training briefly from what the Dockerfile would put in the image, and from nothing else."""

import importlib.util
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import venv
from collections import deque
from contextlib import suppress
from pathlib import Path

from rover import contest, rules
from rover.courses import choose_simulator
from rover.errors import RoverError
from rover.machine import usable_cores
from rover.simulator import Spec
from rover.submission.archive import Submission
from rover.submission.dockerfile import COMPILER, ENTRY_POINT, HOME
from rover.submission.packages import packages_of

TICKS_PER_SECOND = 1e6  # about what two cores train
SECONDS, TIMED_SECONDS = 2.0, 20.0  # the default lengths: in ticks, and by the clock
PATIENCE_SECONDS = 900.0
INHERITED = ("PATH", "LD_LIBRARY_PATH", "LANG", "LC_ALL", "CUDA_VISIBLE_DEVICES")
# On the platform a run outlasts any fault by restarting. Only silence may be this machine's doing.
FAULT = re.compile(r"Restarting from the last good state, since (?!the workers fell silent)")
WORTH_SHOWING = re.compile(r"Training on|The simulators agree|.*FAILED")


def lay_out(submission: Submission, root: Path) -> dict[str, str]:
    """Make `root` stand for the image. Returns an environment whose `python` is the image's."""
    for path, name in submission.image.files.items():
        (target := root / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(submission.files[name])
    for folder, *_ in os.walk(root / HOME.lstrip("/")):
        os.chmod(folder, 0o555)

    for folder in ("tmp", "output"):
        (root / folder).mkdir(exist_ok=True)
    venv.create(root / "venv", symlinks=True)
    (site,), packages = root.glob("venv/lib/*/site-packages"), packages_of(submission.image)
    linked = set(packages.records)
    for spec in filter(None, map(importlib.util.find_spec, packages.modules)):
        linked.add(Path(next(iter(spec.submodule_search_locations or [str(spec.origin)]))))
    for source in linked:
        (site / source.name).symlink_to(source.absolute())
    if submission.image.has_compiler:
        (root / "venv" / COMPILER).symlink_to(Path(sys.prefix, COMPILER))

    own = {
        name: value.replace(HOME, f"{root}{HOME}")
        for name, value in submission.image.environment.items()
        if name not in INHERITED
    }
    return {
        **{name: os.environ[name] for name in INHERITED if name in os.environ},
        **own,
        "PATH": os.pathsep.join((str(root / "venv" / "bin"), *os.get_exec_path())),
        "HOME": str(root / "absent"),
        "TMPDIR": str(root / "tmp"),
        "NUMBA_CACHE_DIR": str(root / "tmp" / "kernels"),
        "ROVER_PLATFORM_OUTPUT": str(root / "output"),
    }


def rehearse(submission: Submission, seconds: float | None) -> list[str]:
    """Returns lines on how it went, or raises a `RoverError` that ends with the run's log."""
    packages = packages_of(submission.image)
    notes = [f"It ran with {difference}." for difference in packages.differing]
    notes += [f"It ran without {pin}, which is not installed here." for pin in packages.absent]
    with tempfile.TemporaryDirectory(prefix="rover-rehearsal-") as temporary:
        root = Path(temporary)
        environment = lay_out(submission, root)
        if any(b"ROVER_PLATFORM_OUTPUT" in content for content in submission.files.values()):
            ticks = (seconds or SECONDS) * TICKS_PER_SECOND
            limit = PATIENCE_SECONDS + 10 * (seconds or 0)
            flags = [f"--ticks={ticks}", f"--workers={min(2, usable_cores())}"]
        else:  # a train.py that cannot be told to act as on the platform
            ticks, limit, flags = 1, seconds or TIMED_SECONDS, [f"--output={root / 'output'}"]
        command = ["python", f"{root}{ENTRY_POINT}", f"--seconds={limit}", *flags]
        log: deque[str] = deque(maxlen=200)
        try:
            _run(command, root / "tmp", environment, limit, log)
            result = _judge(root / "output", ticks)
        except RoverError as error:
            text = "\n".join((f"the rehearsal failed: {error}", *notes, *list(log)[-30:]))
            raise RoverError(text.replace(temporary, "")) from error
    return [result, *notes, *dict.fromkeys(filter(WORTH_SHOWING.match, log))]


def _run(
    command: list[str], folder: Path, environment: dict[str, str], limit: float, log: deque[str]
) -> None:
    def kill() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    with subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    ) as process:
        timer = threading.Timer(limit + 10, kill)
        try:
            timer.start()
            for line in process.stdout or ():
                log.append(line.rstrip())
                if FAULT.match(line):
                    raise RoverError("training broke down")
            if status := process.wait():
                overran = timer.finished.is_set()
                raise RoverError(f"it overran {limit:g} s" if overran else f"exit status {status}")
        finally:
            timer.cancel()
            kill()


def _judge(output: Path, ticks: float) -> str:
    from rover import weights  # loads torch, which a refusal need not wait for
    from rover.training.run.logger import METRICS_NAME, read_metrics

    spec = contest.ContestSimulator(1).spec if choose_simulator(None) == "contest" else Spec()
    weights.read(output / rules.POLICY_NAME, spec.obs_dim, spec.action_dim)
    last = [{"ticks": 0}, *read_metrics(output / METRICS_NAME)][-1]
    if last["ticks"] < ticks:
        raise RoverError(f"it ended after {last['ticks']:,} ticks")
    return f"{last['ticks']:,} ticks on the {last.get('simulator')} simulator, and a valid policy."
