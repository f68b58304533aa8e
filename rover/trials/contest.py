"""The binding to the contest's packages. No other file imports them.

Sizes, macros, the X scale and the clock are read at run time, because editions differ. Whatever
else is assumed about the API is tried out when a simulator opens, so a wrong guess fails at once.
"""

import importlib
import importlib.util
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from rover import rules
from rover.system.errors import RoverError
from rover.trials.simulator import Floats, Hold, Integers, Spec, Words

SIMULATOR = "mars_rover_env"
STARTER = "vendor.meta_ppo"
PROTOCOL = "arena.protocol"
SPLITS = {"train": 1, "unseen": 2}


class Mismatch(RoverError):
    """The contest's packages are not what this file expects, so trying again will hardly help."""


def _is_installed(name: str) -> bool:
    """Found without running any of it."""
    package, _, module = name.partition(".")
    found = importlib.util.find_spec(package)
    if found and module:
        found = PathFinder.find_spec(name, found.submodule_search_locations or [])
    return found is not None


def installed_packages() -> list[str]:
    return [name for name in (SIMULATOR, STARTER, PROTOCOL) if _is_installed(name)]


def _load(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise (Mismatch if isinstance(error, ModuleNotFoundError) else RoverError)(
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

    def __init__(self, slots: int, split: str = "train") -> None:
        if split not in SPLITS:
            raise Mismatch(f"the contest's simulator has the splits {list(SPLITS)}, not {split!r}")
        self.slots = slots
        found: Any = _load(f"{SIMULATOR}.envs.mars_rover_vec_env")
        try:
            self._env = found = found.MarsRoverVecEnv(slots, biome_split=SPLITS[split])
            obs = np.zeros((slots, int(found.obs_dim)), np.float32)
            self._core = found = found.core
            self._try_out(obs)
        except RoverError:
            raise
        except (AttributeError, TypeError, ValueError) as error:
            raise Mismatch(
                f"the contest's simulator does not have the API that our binding expects: "
                f"{error!r}. Found {type(found).__name__} with: {_members(found)}"
            ) from error
        except Exception as error:
            raise RoverError(f"the contest's simulator did not open: {error!r}") from error

    def _try_out(self, obs: Floats) -> None:
        """Every slot gets one world, drawn anew each time, so a bad world cannot bar the way."""
        world = int(np.random.default_rng().integers(2**31))
        for slot in range(self.slots):
            self._core.reset_at(slot, world, True, obs[slot])
        spawn = float(obs[0, 0])
        if not 0 < spawn < 0.1:
            raise ValueError(f"slot 0 should be the start's X over a scale, but it is {spawn}")
        x_scale, trial_ticks = round(rules.START_X / spawn, 2), self._core.trial_step_budget(0)
        self.spec = Spec(obs.shape[1], _macros(), x_scale, int(trial_ticks))
        self.hold(np.zeros((1, self.slots), np.int32), obs)
        if (used := self._core.trial_steps_used(0)) != 1:
            raise ValueError(f"one step should use one tick of the clock, but it used {used}")

    def reset(self, slots: Integers, seeds: Integers, trial_start: bool) -> Floats:
        obs = np.zeros((len(slots), self.spec.obs_dim), np.float32)
        for slot, seed, row in zip(slots.tolist(), seeds.tolist(), obs, strict=True):
            self._core.reset_at(slot, seed, trial_start, row)
        return obs

    def hold(self, words: Words, obs: Floats) -> Hold:
        hold, flags = Hold.empty(words), np.zeros((2, self.slots), np.uint8)
        for tick, bits in enumerate(np.ascontiguousarray(words)):
            self._core.step(bits, obs, hold.rewards[tick], *flags)
            with np.errstate(over="ignore"):
                hold.x[tick] = obs[:, 0] * np.float32(self.spec.x_scale)
            hold.ended[tick] = flags[0] | flags[1]
        return hold


def check_network(spec: Spec) -> None:
    """Stop if the starter's network, where there is one, has other tensors than the rules'."""
    if not _is_installed(STARTER):
        return
    starter = _load(STARTER)
    try:
        theirs = starter.Agent(spec.obs_dim, spec.action_dim, rules.HIDDEN_SIZE)
    except Exception as error:
        raise Mismatch(
            f"cannot build {STARTER}.Agent: {error!r}. Found a module with: {_members(starter)}"
        ) from error
    found = {name: tuple(tensor.shape) for name, tensor in theirs.state_dict().items()}
    shapes = rules.tensor_shapes(spec.obs_dim, spec.action_dim)
    expected = {name: shape for name, shape in shapes.items() if not name.startswith("rms.")}
    if found != expected:
        raise Mismatch(
            f"{STARTER}.Agent is not the {rules.FORMAT} network. Found {found}, not {expected}"
        )


def check_edition() -> None:
    """Stop where the scorer takes ONNX alone. The Dockerfile calls this."""
    protocol = _load(PROTOCOL) if _is_installed(PROTOCOL) else None
    if hasattr(protocol, "export_onnx") and not hasattr(protocol, "export"):
        raise Mismatch(
            f"{PROTOCOL} has export_onnx and no export: this edition of the contest scores "
            f"policy.onnx, and would not score the {rules.POLICY_NAME} that this trainer writes"
        )


def export(path: Path, agent: object, rms: object) -> None:
    """`arena.protocol.export`. Its signature is a guess, so the caller checks the result."""
    _load(PROTOCOL).export(str(path), agent, rms)
