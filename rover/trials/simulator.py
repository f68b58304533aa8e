"""The one interface that every simulator offers, and several simulators behind it as one."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from rover import rules

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]
Words = NDArray[np.int32]


@dataclass(frozen=True)
class Spec:
    """What differs between editions of the simulator. The defaults are those of edition 12."""

    obs_dim: int = rules.OBS_DIM
    macros: tuple[int, ...] = rules.MACROS  # the control word of each action
    x_scale: float = rules.FINISH_X  # metres per unit of sensor 0
    trial_ticks: int = rules.TRIAL_TICKS

    @property
    def action_dim(self) -> int:
        return len(self.macros)


class Hold(NamedTuple):
    """What each tick of a hold brought. Each is [ticks, slots]."""

    x: Floats  # m
    rewards: Floats
    ended: Flags  # whatever follows a slot's first ending means nothing

    @classmethod
    def empty(cls, words: Words) -> "Hold":
        return cls(*(np.zeros(words.shape, dtype) for dtype in (np.float32, np.float32, bool)))


class Simulator(Protocol):
    """A batch of rovers. Nothing resets by itself, and a hold moves every slot."""

    spec: Spec
    slots: int

    def reset(self, slots: Integers, seeds: Integers, trial_start: bool) -> Floats:
        """Start an attempt in each of `slots`, and return their sensors.

        With `trial_start`, also draw new zones and restart the clock.
        """

    def hold(self, words: Words, obs: Floats) -> Hold:
        """Run the control words [ticks, slots], and write the last tick's sensors into `obs`."""


@runtime_checkable
class OnDevice(Protocol):
    """What a simulator adds if it gives and takes tensors, apart from the arguments of `reset`."""

    xp: Any  # torch, which stands in for NumPy
    device: Any

    def respawn(self, due: Any, worlds: Any, attempts: Any, obs: Any) -> None:
        """Start those attempts of those worlds where `due`, and write their sensors into `obs`."""


class Combined:
    """Simulators that agree, as one. With `threads`, they all work at once."""

    def __init__(self, parts: Sequence[Simulator], threads: bool = False) -> None:
        edges = np.cumsum([0, *(part.slots for part in parts)]).tolist()
        self.spec, self.slots = parts[0].spec, edges[-1]
        self._parts, self._rows = parts, list(map(slice, edges, edges[1:]))
        self._map: Callable[..., Any] = ThreadPoolExecutor(len(parts)).map if threads else map

    def reset(self, slots: Integers, seeds: Integers, trial_start: bool) -> Floats:
        obs = np.empty((len(slots), self.spec.obs_dim), np.float32)

        def reset_part(part: Simulator, rows: slice) -> None:
            if (own := (rows.start <= slots) & (slots < rows.stop)).any():
                obs[own] = part.reset(slots[own] - rows.start, seeds[own], trial_start)

        list(self._map(reset_part, self._parts, self._rows))
        return obs

    def hold(self, words: Words, obs: Floats) -> Hold:
        def hold_part(part: Simulator, rows: slice) -> Hold:
            return part.hold(words[:, rows], obs[rows])

        holds = self._map(hold_part, self._parts, self._rows)
        return Hold(*(np.concatenate(arrays, axis=1) for arrays in zip(*holds, strict=True)))
