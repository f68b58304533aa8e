"""What the parent hands to a worker."""

import ctypes
import time
from dataclasses import dataclass
from pathlib import Path

from rover import rules
from rover.processes import Shared
from rover.training.envs import Simulators
from rover.training.run.checkpoint import Checkpoint, checkpoint_path
from rover.training.settings import Settings
from rover.weights import Policy

STOP_SECONDS = 7.0  # after a signal; `docker stop` allows 10
# Parts that a run can lose, as its last line names them.
CONTEST, INVENTED = "the contest's simulator", "invented biomes"
GPU, GPU_SIMULATOR = "the GPU", "the GPU's simulator"


class Status(Shared):
    """What outlives a worker, and what the parent tells it."""

    _fields_ = (
        ("deadline", ctypes.c_double),  # the monotonic time by which workers must be done
        ("ticks", ctypes.c_int64),
        ("kept", ctypes.c_int),
        ("restarts", ctypes.c_int),
        ("stop", ctypes.c_bool),
        ("owns_folder", ctypes.c_bool),  # an earlier run's files have been set aside
        ("unsaved", ctypes.c_bool),  # the best policy could not be written
        ("disagreed", ctypes.c_bool),  # its score did not carry over between the simulators
    )
    deadline: float

    def ask_to_stop(self, *_: object) -> None:
        self.stop, self.deadline = True, min(self.deadline, time.monotonic() + STOP_SECONDS)


@dataclass(frozen=True)
class Job:
    settings: Settings
    recipe: str  # the settings as they were asked for, in TOML
    simulators: Simulators
    start: Checkpoint
    best: Policy  # the one to beat
    status: Status
    origin: float  # the monotonic time of the run's second 0; a resumed run's lies before its start
    device: str = "cpu"
    cores: int = 1  # that this worker may keep busy
    restarts: int = 0

    @property
    def policy_path(self) -> Path:
        return self.settings.output / rules.POLICY_NAME

    @property
    def checkpoint_path(self) -> Path:
        return checkpoint_path(self.settings.output)
