"""What the parent hands to a worker."""

import ctypes
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rover import rules
from rover.run.checkpoint import Checkpoint, checkpoint_path
from rover.system.errors import RoverError
from rover.system.processes import Shared
from rover.training.envs import Simulators
from rover.training.settings import OnGpu, Settings
from rover.weights import Policy

LATEST_NAME = "latest.safetensors"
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
        ("exports", ctypes.c_int),  # times that one was chosen, whether or not the file changed
        ("replaced", ctypes.c_bool),  # this run has changed the export
        ("refusal", ctypes.c_char * 1024),  # why the latest candidate was not exported
        ("steady_since", ctypes.c_double),  # when this start had compiled and captured, or 0
        ("stop", ctypes.c_bool),
        ("owns_folder", ctypes.c_bool),  # an earlier run's files have been set aside
        ("unsaved", ctypes.c_bool),  # the best policy could not be written
    )
    deadline: float

    def ask_to_stop(self, *_: object) -> None:
        self.stop, self.deadline = True, min(self.deadline, time.monotonic() + STOP_SECONDS)


class NotLearning(RoverError):
    """The workers run, but their policy stays poor."""


class Rest(NamedTuple):
    """From a worker whose loop ended so that the run may go on with the contest's simulator."""

    start: Checkpoint
    best: Policy


@dataclass(frozen=True)
class Job:
    settings: Settings
    simulators: Simulators
    start: Checkpoint
    best: Policy  # the one to beat
    status: Status
    origin: float  # the monotonic time of the run's second 0; a resumed run's lies before its start
    device: str = "cpu"
    cores: int = 1  # that this worker may keep busy
    restarts: int = 0
    fused: bool = False  # on a GPU: whether to use Triton's kernels and torch.compile
    graphs: bool = True  # and CUDA graphs
    must_prove: bool = False  # that it learns, or give way to the next plan

    @property
    def policy_path(self) -> Path:
        return self.settings.output / rules.POLICY_NAME

    @property
    def latest_path(self) -> Path:
        return self.settings.output / LATEST_NAME

    @property
    def on_gpu(self) -> OnGpu:
        network: OnGpu = "nothing" if self.device == "cpu" else "network"
        return "everything" if self.simulators.on_gpu else network

    @property
    def checkpoint_path(self) -> Path:
        return checkpoint_path(self.settings.output)
