"""A simulator kept in a child process, so that whatever it does wrong costs only seconds."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from rover.system.errors import RoverError
from rover.system.processes import Child, shared_zeros
from rover.trials.simulator import Floats, Hold, Integers, Simulator, Spec, Words
from rover.trials.worlds import attempt_seed

log = logging.getLogger(__name__)

TRIES = 6  # failures running, after which the caller is told
# How long a call may take before it counts as hung: 25 times the contest's usual, and a margin
# that grows with each failure running, so that a slow machine gets there in the end.
MARGIN_SECONDS = 1.0
TICK_SECONDS, RESET_SECONDS, IMPORT_SECONDS = 50e-6, 5e-3, 4.0


class SimulatorFailure(RoverError):
    """The simulator keeps failing."""


class _Host:
    """The child's side."""

    def __init__(self, open_simulator: Callable[[int], Simulator], obs: Floats) -> None:
        self._open_simulator, self._obs = open_simulator, obs

    def open(self, slots: Integers, worlds: Integers) -> None:
        self._simulator = self._open_simulator(len(self._obs))
        self._obs[slots] = self._simulator.reset(slots, worlds, True)

    def reset(self, slot: int, seed: int, trial_start: bool) -> None:
        self._obs[slot] = self._simulator.reset(np.array([slot]), np.array([seed]), trial_start)[0]

    def hold(self, words: Words) -> Hold:
        return self._simulator.hold(words, self._obs)


class RestartingSimulator:
    """After a failure the simulator is opened again, and the attempts that it was playing end.

    A seed that fails gives way to another.
    """

    def __init__(self, open_simulator: Callable[[int], Simulator], spec: Spec, slots: int) -> None:
        self.spec, self.slots, self.failures = spec, slots, 0
        self._obs: Floats = shared_zeros((slots, spec.obs_dim), np.float32)
        self._host = _Host(open_simulator, self._obs)
        self._child: Child[_Host] | None = None
        self._worlds = np.full(slots, -1)
        self._lost = np.zeros(slots, bool)  # back at the start, unknown to the caller
        self._moved = np.zeros(slots, bool)
        self._bad_seeds: set[int] = set()

    def reset(self, slots: Integers, seeds: Integers, trial_start: bool) -> Floats:
        # One call each, so that a failure names its seed.
        for slot, seed in zip(slots.tolist(), seeds.tolist(), strict=True):
            if trial_start or self._moved[slot]:
                self._persist(self._reset_slot, slot, seed, trial_start)
            self._lost[slot] = self._moved[slot] = False
        return self._obs[slots]

    def hold(self, words: Words, obs: Floats) -> Hold:
        hold = self._persist(self._hold, words)
        obs[:] = self._obs
        hold.x[:, self._lost] = np.nan  # which the runner takes for an ending
        self._moved, self._lost = ~self._lost, np.zeros_like(self._lost)
        return hold

    def _reset_slot(self, margin: float, slot: int, seed: int, trial_start: bool) -> None:
        while seed in self._bad_seeds:
            seed = attempt_seed(seed, 1)
        self._bad_seeds.add(seed)  # until it has worked
        self._call(margin + RESET_SECONDS, _Host.reset, slot, seed, trial_start)
        self._bad_seeds.remove(seed)
        if trial_start:
            self._worlds[slot] = seed

    def _hold(self, margin: float, words: Words) -> Hold:
        try:
            return self._call(margin + TICK_SECONDS * words.size, _Host.hold, words)
        except RoverError:
            self._child = None  # a part of a hold leaves no state to go on from
            raise

    def _call(self, seconds: float, method: Callable[..., object], *arguments: object) -> Any:
        assert self._child
        self._child.ask(method, *arguments)
        return self._child.answer(seconds)

    def _reopen(self, margin: float) -> None:
        self._child = Child(self._host)
        self._lost |= self._moved
        self._moved[:] = False
        playing = np.flatnonzero(self._worlds >= 0)
        seconds = margin * IMPORT_SECONDS + 2 * RESET_SECONDS * self.slots
        try:
            self._call(seconds, _Host.open, playing, self._worlds[playing])
        except RoverError:
            self._child = None
            raise

    def _persist[Result](self, call: Callable[..., Result], *arguments: object) -> Result:
        for failures in range(TRIES):
            margin = MARGIN_SECONDS * (1 + failures)
            try:
                if not (self._child and self._child.is_open) or failures > 1:
                    self._reopen(margin)
                return call(margin, *arguments)
            except RoverError as error:
                cause, self.failures = str(error), self.failures + 1
                if self.failures.bit_count() == 1:  # ever more rarely
                    log.warning("The simulator failed (time %d): %s", self.failures, cause)
        raise SimulatorFailure(f"the simulator failed {TRIES} times running: {cause}")
