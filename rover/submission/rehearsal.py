"""Training briefly from a ZIP: in its image where that can be built, or else in an imitation."""

import os
import re
import signal
import subprocess
import tempfile
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from rover import policy_format, rules
from rover.submission import imitation
from rover.submission.archive import Submission
from rover.submission.container import Engine, new_name
from rover.submission.dockerfile import ENTRY_POINT
from rover.system.errors import RoverError
from rover.system.files import policy_file
from rover.system.machine import usable_cores
from rover.trials import contest
from rover.trials.courses import choose_simulator
from rover.trials.simulator import Spec

TICKS_PER_SECOND = 1e6  # about what two cores train
SECONDS, TIMED_SECONDS = 2.0, 20.0  # the default lengths: in ticks, and by the clock
PATIENCE_SECONDS = 900.0
BUILD_SECONDS = 2400.0  # the platform's limit
WORTH_SHOWING = re.compile(r"Training on|The simulators agree|Policy: ")


def in_image(submission: Submission, seconds: float | None, engine: Engine, base: str) -> list[str]:
    """Returns lines on how it went, or raises a `RoverError` that ends with the log."""
    tag = new_name()
    with _Rehearsal(submission, seconds).begun() as rehearsal:
        (output := rehearsal.root / "output").mkdir()
        output.chmod(0o777)
        try:
            command = engine.building(submission.files, rehearsal.root / "context", base, tag)
            rehearsal.follow("the build", command, BUILD_SECONDS)
            rehearsal.log.clear()
            with engine.running(tag, output, rehearsal.training("")) as command:
                rehearsal.follow("train.py", command, rehearsal.limit)
        finally:
            # Its files are another user's, and this one has to read and delete them.
            with engine.running(tag, output, ["chmod", "-R", "a+rwX", "/output"]) as command:
                if any(output.iterdir()):
                    subprocess.run(command, capture_output=True)
            engine.remove(tag)
        return rehearsal.judge(*_sizes(policy_file(output)))


def in_imitation(submission: Submission, seconds: float | None) -> list[str]:
    """As `in_image`."""
    with _Rehearsal(submission, seconds, *imitation.differences(submission)).begun() as rehearsal:
        root = rehearsal.root
        place = {"env": imitation.lay_out(submission, root), "cwd": root / "tmp"}
        simulator = choose_simulator(None)
        command = rehearsal.training(str(root), f"--simulator={simulator}")
        rehearsal.follow("train.py", command, rehearsal.limit, **place)
        spec = contest.ContestSimulator(1).spec if simulator == "contest" else Spec()
        return rehearsal.judge(spec.obs_dim, spec.action_dim)


class _Rehearsal:
    root: Path  # its temporary folder

    def __init__(self, submission: Submission, seconds: float | None, *notes: str) -> None:
        self.log: deque[str] = deque(maxlen=200)
        self._notes = notes
        self._is_ours = b"rehearse" in submission.files.get("rover/training/settings.py", b"")
        self._ticks = (seconds or SECONDS) * TICKS_PER_SECOND if self._is_ours else 1
        self._seconds = seconds or TIMED_SECONDS
        self.limit = PATIENCE_SECONDS + 10 * (seconds or 0)

    @contextmanager
    def begun(self) -> Iterator["_Rehearsal"]:
        with tempfile.TemporaryDirectory(prefix="rover-rehearsal-") as temporary:
            self.root = Path(temporary)
            try:
                yield self
            except RoverError as error:
                lines = (*list(self.log)[-30:], *self._notes)
                text = "\n".join((f"the rehearsal failed: {error}", *lines))
                raise RoverError(text.replace(temporary, "")) from error

    def training(self, root: str, *ours: str) -> list[str]:
        """The command, where the image's `/` is `root`. Another's trainer is not given `ours`."""
        flags = [f"--seconds={self._seconds}", f"--output={root}/output"]
        if self._is_ours:
            flags = ["--rehearse", f"--ticks={self._ticks}", f"--workers={min(2, usable_cores())}"]
            flags += ours
        return ["python", f"{root}{ENTRY_POINT}", *flags]

    def follow(self, name: str, command: list[str], limit: float, **place: Any) -> None:
        def kill() -> None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
            **place,
        ) as process:
            timer = threading.Timer(limit, kill)
            try:
                timer.start()
                self.log.extend(map(str.rstrip, process.stdout or ()))
                if status := process.wait():
                    late = timer.finished.is_set()
                    how = f"overran {limit:g} s" if late else f"ended with exit status {status}"
                    raise RoverError(f"{name} {how}")
            finally:
                timer.cancel()
                kill()

    def judge(self, obs_dim: int, action_dim: int) -> list[str]:
        from rover.run.logger import METRICS_NAME, read_metrics

        policy_format.read(self.root / "output" / rules.POLICY_NAME, obs_dim, action_dim)
        last = [{"ticks": 0}, *read_metrics(self.root / "output" / METRICS_NAME)][-1]
        if (ticks := last["ticks"]) < self._ticks:
            raise RoverError(f"it ended after {ticks:,} ticks")
        shown = (line.replace(str(self.root), "") for line in self.log if WORTH_SHOWING.match(line))
        result = f"{ticks:,} ticks on the {last.get('simulator')} simulator, and a valid policy."
        return [result, *self._notes, *dict.fromkeys(shown)]


def _sizes(policy: Path) -> tuple[int, int]:
    """Its own counts of sensors and macros, since the simulator that knows them is in the image."""
    try:
        with safe_open(policy, "np") as file:
            return file.get_tensor("rms.mean").size, file.get_tensor("actor.bias").size
    except SafetensorError as error:
        raise RoverError(f"{policy} is not a policy: {error}") from error
