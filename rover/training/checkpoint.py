"""The state that a run restarts or resumes from: a versioned safetensors file, with no pickle."""

import hashlib
import json
import tempfile
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rover.errors import RoverError
from rover.files import staged
from rover.training.settings import PLATFORM_OUTPUT, Settings
from rover.weights import Arrays

FORMAT, VERSION = "rover-checkpoint", "2"
NAME = "checkpoint.safetensors"
MAX_BYTES = 16 * 2**20
# These describe one start on one machine, not the run.
NOT_SAVED = ("seconds", "output", "workers", "device", "resume", "precision")


def checkpoint_path(output: Path) -> Path:
    """Beside the policy, except that the platform's /output gets only what is scored."""
    if output.resolve() == PLATFORM_OUTPUT.resolve():
        return Path(tempfile.gettempdir()) / f"rover-{NAME}"
    return output / NAME


@dataclass(frozen=True)
class Checkpoint:
    state: Arrays  # `Learner.state()`
    settings: dict[str, Any]
    seconds: float  # of the run's budget used, which places it in its schedules
    budget: float
    ticks: int
    finished: bool

    @staticmethod
    def saved_settings(settings: Settings) -> dict[str, Any]:
        return {name: value for name, value in asdict(settings).items() if name not in NOT_SAVED}

    def apply_to(self, settings: Settings) -> Settings:
        return replace(settings, **self.settings, seconds=max(1.0, self.budget - self.seconds))

    def save(self, path: Path) -> None:
        run = json.dumps({name: value for name, value in vars(self).items() if name != "state"})
        metadata = {"format": FORMAT, "version": VERSION, "run": run}
        metadata["sha256"] = _digest(self.state, run)
        with staged(path) as draft:
            draft.write_bytes(safetensors.numpy.save(self.state, metadata))

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        if not path.is_file():
            raise RoverError(f"nothing to resume: there is no checkpoint at {path}")
        try:
            return cls._read(path)
        except (safetensors.SafetensorError, ValueError, TypeError) as error:
            raise RoverError(f"cannot resume from {path}: {error}") from error

    @classmethod
    def _read(cls, path: Path) -> "Checkpoint":
        if (size := path.stat().st_size) > MAX_BYTES:
            raise ValueError(f"at {size:,} bytes it is too large to be a checkpoint")
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise ValueError("it is not a checkpoint of this trainer")
            if (version := metadata.get("version")) not in ("1", VERSION):
                raise ValueError(
                    f"its format is version {version}, and this release reads up to {VERSION}"
                )
            state = {name: np.array(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
        if metadata.get("sha256") != _digest(state, metadata.get("run", "")):
            raise ValueError("it is corrupt: the contents do not match their checksum")
        checkpoint = cls(state, **json.loads(metadata["run"]))
        if version == "1":  # it had two settings that are gone, and energy was free
            for name in ("replay", "final_gamma"):
                checkpoint.settings.pop(name, None)
            checkpoint.settings["energy_price"] = 0.0
        if unknown := checkpoint.settings.keys() - {field.name for field in fields(Settings)}:
            raise ValueError(f"it has settings that this release lacks: {sorted(unknown)}")
        return checkpoint


def _digest(state: Arrays, run: str) -> str:
    digest = hashlib.sha256(run.encode())
    for name in sorted(state):
        digest.update(name.encode() + state[name].tobytes())
    return digest.hexdigest()
