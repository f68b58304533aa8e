"""The binding to the contest's packages. No other file imports them.

Sizes, macros, the X scale and the clock are read at run time, because editions differ. Whatever
else is assumed about the API is tried out when a simulator opens, so a wrong guess fails at once.
"""

from __future__ import annotations

import importlib
import importlib.util
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rms import RunningMeanStd
from rover import rules
from rover.errors import RoverError

if TYPE_CHECKING:  # so that using a simulator does not load torch
    from agent import Agent

SIMULATOR = "mars_rover_env"
STARTER = "vendor.meta_ppo"
PROTOCOL = "arena.protocol"
SPLITS = {"train": 1, "unseen": 2}


def _is_installed(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:  # its parent package is absent
        return False


def installed_packages() -> list[str]:
    return [name for name in (SIMULATOR, STARTER, PROTOCOL) if _is_installed(name)]


def _load(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise RoverError(
            f"cannot import the contest's {name}: {error!r}. Contest packages found: "
            f"{', '.join(installed_packages()) or 'none'}. `--simulator embedded` needs none."
        ) from error


def _members(found: object) -> str:
    return ", ".join(name for name in dir(found) if not name.startswith("_"))


def _macros() -> tuple[int, ...]:
    """The starter's table, or else the simulator's with the heater added as the starter adds it."""
    if _is_installed(STARTER) and hasattr(starter := _load(STARTER), "ACTION_MACROS"):
        return tuple(map(int, starter.ACTION_MACROS))
    macros = tuple(map(int, _load(f"{SIMULATOR}.actions").ACTION_MACROS))
    has_heater = any(word & rules.Control.HEATER for word in macros)
    return macros if has_heater else macros + rules.HEATER_MACROS


class ContestSimulator:
    """`MarsRoverVecEnv.core`, which skips the wrapper's Python loop over slots."""

    name = "contest"

    def __init__(self, slots: int, split: str) -> None:
        if split not in SPLITS:
            raise RoverError(
                f"the contest's simulator has the splits {list(SPLITS)}, not {split!r}"
            )
        self.slots = slots
        found: Any = _load(f"{SIMULATOR}.envs.mars_rover_vec_env")
        try:
            self.macros = _macros()
            self._env = found = found.MarsRoverVecEnv(slots, biome_split=SPLITS[split])
            self.obs_dim = int(found.obs_dim)
            self._core = found = found.core
            self._try_out()
        except RoverError:
            raise
        except Exception as error:
            raise RoverError(
                f"the contest's simulator does not have the API that rover/contest.py expects: "
                f"{error!r}. Found {type(found).__name__} with: {_members(found)}"
            ) from error

    def _try_out(self) -> None:
        obs = np.zeros((self.slots, self.obs_dim), np.float32)
        for slot in range(self.slots):
            self.reset_at(slot, slot, True, obs[slot])
        spawn = float(obs[0, 0])
        if not 0 < spawn < 0.1:
            raise ValueError(f"slot 0 should be the start's X over a scale, but it is {spawn}")
        self.x_scale = round(rules.START_X / spawn, 2)
        self.trial_ticks = int(self._core.trial_step_budget(0))
        flags = np.zeros((2, self.slots), np.uint8)
        self.step(np.zeros(self.slots, np.int32), obs, np.zeros(self.slots, np.float32), *flags)
        if (used := self._core.trial_steps_used(0)) != 1:
            raise ValueError(f"one step should use one tick of the clock, but it used {used}")

    def step(
        self,
        words: NDArray[np.int32],
        obs: NDArray[np.float32],
        reward: NDArray[np.float32],
        terminated: NDArray[np.uint8],
        truncated: NDArray[np.uint8],
    ) -> None:
        self._core.step(words, obs, reward, terminated, truncated)

    def reset_at(self, slot: int, seed: int, trial_start: bool, obs: NDArray[np.float32]) -> None:
        self._core.reset_at(int(slot), int(seed), bool(trial_start), obs)


def check_network(ours: Agent) -> None:
    """Stop if the starter's network, where there is one, has other tensors than ours."""
    if not _is_installed(STARTER):
        return
    starter = _load(STARTER)
    try:
        theirs = starter.Agent(ours.obs_dim, ours.action_dim, ours.hidden_size)
    except Exception as error:
        raise RoverError(
            f"cannot build {STARTER}.Agent: {error!r}. Found a module with: {_members(starter)}"
        ) from error
    found, expected = (
        {name: list(tensor.shape) for name, tensor in agent.state_dict().items()}
        for agent in (theirs, ours)
    )
    if found != expected:
        raise RoverError(
            f"{STARTER}.Agent is not the network in agent.py. Found {found}; ours has {expected}"
        )


def export(path: Path, agent: Agent, normaliser: RunningMeanStd) -> None:
    """The organiser's own writer. Its signature is a guess, so the caller checks the result."""
    importlib.import_module(PROTOCOL).export(str(path), agent, normaliser)
