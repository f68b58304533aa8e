"""The state that a run restarts or resumes from: a versioned safetensors file, with no pickle."""

import hashlib
import json
import math
import tempfile
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rover.policy_format import Arrays
from rover.run import recipe
from rover.system.errors import RoverError
from rover.system.files import staged
from rover.training.settings import Settings

FORMAT, VERSION = "rover-checkpoint", 4
NAME = "checkpoint.safetensors"
AVERAGE = "average."  # before the name of each tensor of the averaged network
ANCHOR = "anchor."  # likewise the best on known biomes, once that is not the exported policy
STEPS = "optimiser.steps"  # which only a state that has been trained holds
UNCHANGED = "The export is unchanged by this run"  # in the log
MAX_BYTES = 64 * 2**20


class Kept(IntEnum):
    """What the policy file holds."""

    EARLIER = 0  # another run's policy, or none
    UNTRAINED = 1
    UNPROVEN = 2  # trained, but not shown to beat the first weights
    PROVEN = 3


def checkpoint_path(output: Path) -> Path:
    """Beside the policy, but not in the platform's /output, which should hold no other weights."""
    if Settings(output=output).on_platform:
        return Path(tempfile.gettempdir()) / f"rover-{NAME}"
    return output / NAME


def saved_settings(settings: Settings) -> dict[str, Any]:
    values = recipe.values_of(settings)
    return {name: value for name, value in values.items() if name not in recipe.BUDGET}


@dataclass(frozen=True)
class Checkpoint:
    state: Arrays  # every tensor; before any training, the policy's alone
    settings: dict[str, Any]
    seconds: float = 0.0  # used so far
    ticks: int = 0
    budget: float | None = None  # of the whole run, in seconds
    tick_budget: int | None = None  # where there is one, progress is measured in it
    finished: bool = False
    kept: int = Kept.EARLIER

    @property
    def proven(self) -> bool:
        return self.kept == Kept.PROVEN

    @property
    def averaged(self) -> Arrays:
        """The state, with the averaged network in the place of the latest."""
        return {name: self.state.get(AVERAGE + name, array) for name, array in self.state.items()}

    @property
    def recipe_text(self) -> str:
        """The settings as they were asked for, with the whole run's budget, in TOML."""
        return recipe.to_toml({"seconds": self.budget, "ticks": self.tick_budget} | self.settings)

    def has_settings(self, settings: dict[str, Any]) -> bool:
        """Apart from the one that a run fills in."""
        return self.settings | {"batch_for": None} == settings | {"batch_for": None}

    @property
    def budget_left(self) -> dict[str, Any]:
        """As settings."""
        return {
            "seconds": max(1.0, self.budget - self.seconds) if self.budget else math.inf,
            "ticks": self.tick_budget and max(1, self.tick_budget - self.ticks),
        }

    def extended(self, settings: Settings) -> "Checkpoint":
        """With these settings, and their budget on top of what has been used."""
        return replace(
            self,
            settings=saved_settings(settings),
            budget=self.seconds + settings.seconds if settings.seconds < math.inf else None,
            tick_budget=self.ticks + math.ceil(settings.ticks) if settings.ticks else None,
            finished=False,
        )

    def save(self, path: Path) -> None:
        run = json.dumps({name: value for name, value in vars(self).items() if name != "state"})
        metadata = {"format": FORMAT, "version": str(VERSION), "run": run}
        metadata["sha256"] = _digest(self.state, run)
        with staged(path) as draft:
            draft.write_bytes(safetensors.numpy.save(self.state, metadata))

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        if not path.is_file():
            raise RoverError(f"nothing to resume: there is no checkpoint at {path}")
        try:
            return cls._read(path)
        except (safetensors.SafetensorError, ValueError, TypeError, KeyError, RoverError) as error:
            raise RoverError(f"cannot resume from {path}: {error}") from error

    @classmethod
    def _read(cls, path: Path) -> "Checkpoint":
        if (size := path.stat().st_size) > MAX_BYTES:
            raise ValueError(f"at {size:,} bytes it is too large to be a checkpoint")
        # Not `safe_open`, which takes only paths that are UTF-8.
        content = path.read_bytes()
        state = {name: np.array(array) for name, array in safetensors.numpy.load(content).items()}
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        metadata = header.get("__metadata__") or {}
        if metadata.get("format") != FORMAT:
            raise ValueError("it is not a checkpoint of this trainer")
        if (version := int(metadata.get("version", 0))) not in range(1, VERSION + 1):
            raise ValueError(
                f"its format is version {version}, and this release reads up to {VERSION}"
            )
        if metadata.get("sha256") != _digest(state, metadata.get("run", "")):
            raise ValueError("it is corrupt: the contents do not match their checksum")
        run = json.loads(metadata["run"])
        if version < 2:  # it had two settings that are gone, and energy was free
            for name in ("replay", "final_gamma"):
                run["settings"].pop(name, None)
            run["settings"]["energy_price"] = 0.0
        if version < 3:
            state["value.std"] = state.pop("value.spread")
            run["kept"] = Kept.PROVEN if run["ticks"] else Kept.UNTRAINED
        if version < 4:
            state = with_average(state)
        recipe.typed(run["settings"])
        return cls(state, **run)


def with_average(state: Arrays) -> Arrays:
    """For a state that has no averaged network yet: it starts as the network itself."""
    network = (name for name in state if not name.startswith(("rms.", "optimiser.", "value.")))
    return state | {AVERAGE + name: state[name].copy() for name in network}


def _digest(state: Arrays, run: str) -> str:
    digest = hashlib.sha256(run.encode())
    for name in sorted(state):
        digest.update(name.encode() + state[name].tobytes())
    return digest.hexdigest()
