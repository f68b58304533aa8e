"""What the parent hands to a worker."""

import ctypes
import mmap
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from rover import rules
from rover.simulator import Simulator
from rover.training.checkpoint import Checkpoint
from rover.training.settings import Settings
from rover.weights import Exporter, Policy, load


class Pulse(ctypes.Structure):
    """A few numbers that the parent and its forked workers share, without locks or /dev/shm."""

    _fields_ = (
        ("last_beat", ctypes.c_double),  # on the monotonic clock; 0 until training has begun
        ("ticks", ctypes.c_int64),
        ("stop", ctypes.c_bool),
        ("unsaved", ctypes.c_bool),  # the best policy could not be written
        ("contest_export_failed", ctypes.c_bool),
    )

    @classmethod
    def shared(cls) -> "Pulse":
        return cls.from_buffer(mmap.mmap(-1, ctypes.sizeof(cls)))

    def beat(self) -> None:
        self.last_beat = time.monotonic()


@dataclass(frozen=True)
class Job:
    settings: Settings
    open_simulator: Callable[[int], Simulator]
    macros: tuple[int, ...]  # the simulator's
    checkpoint: Checkpoint  # where training starts
    exported: Policy  # what the output folder holds
    pulse: Pulse
    origin: float  # the monotonic time of the run's second 0; a resumed run's lies before its start
    deadline: float  # the monotonic time by which workers must be done
    device: str = "cpu"
    cores: int = 1  # that this worker may keep busy

    @property
    def policy_path(self) -> Path:
        return self.settings.output / rules.POLICY_NAME

    def with_exported_file(self) -> "Job":
        """With `exported` read back from the output folder."""
        agent = self.exported.agent
        return replace(self, exported=load(self.policy_path, agent.obs_dim, agent.action_dim))

    def unmixed(self) -> "Job":
        return replace(self, settings=replace(self.settings, invented=0.0))

    def export(self, policy: Policy) -> None:
        on_platform = self.settings.simulator == "contest"
        exporter = Exporter(self.policy_path, on_platform and not self.pulse.contest_export_failed)
        exporter.export(policy)
        self.pulse.contest_export_failed = on_platform and not exporter.through_contest
