"""Ticks into decisions: holds, respawns, the record and the previous reward.

Training and scoring both drive this runner, so the contest's transforms exist once.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rover import rules
from rover.simulator import Simulator
from rover.worlds import attempt_seed

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
Actions = NDArray[np.int64]

HOLD = rules.TICKS_PER_DECISION
DISCOUNTS = (rules.REWARD_GAMMA ** np.arange(HOLD)).astype(np.float32)[:, None]


@dataclass(frozen=True)
class Outcome:
    """What one decision did in each slot, up to the attempt's ending if there was one."""

    x: Floats  # m, before any respawn
    progress: Floats  # change in X within the attempt
    record_gain: Floats  # metres added to the trial's record
    energy: Floats  # battery spent, judged from the reward; 0 at an ending, whose reward hides it
    failed: Flags  # the attempt ended short of the finish, with time on the clock


class TrialRunner:
    """Plays one trial in each slot of a simulator.

    The policy's next inputs are `obs`, `previous_action`, `previous_reward`, `attempt_start` (the
    rules' `previous_done`), `elapsed` and `trial_start`. The caller starts trials with
    `start_trial`; attempts respawn by themselves.
    """

    def __init__(self, simulator: Simulator, obs: Floats | None = None) -> None:
        self.simulator = simulator
        slots = self.slots = simulator.slots
        self.obs = np.zeros((slots, simulator.obs_dim), np.float32) if obs is None else obs
        self.previous_action = np.zeros(slots, np.int64)
        self.previous_reward = np.zeros(slots, np.float32)
        self.attempt_start = np.zeros(slots, bool)
        self.ticks = np.zeros(slots, np.int32)
        self.record = np.zeros(slots, np.float32)
        self.attempts = np.zeros(slots, np.int64)
        self.worlds = np.zeros(slots, np.int64)
        self._first_words = np.array(simulator.macros, np.int32)
        self._held_words = self._first_words & ~rules.ONE_SHOT
        # One row per tick of a hold.
        self._x = np.zeros((HOLD, slots), np.float32)
        self._rewards = np.zeros((HOLD, slots), np.float32)
        self._endings = np.zeros((HOLD, 2, slots), np.uint8)
        self._records = np.zeros((HOLD + 1, slots), np.float32)

    @property
    def elapsed(self) -> Floats:
        return (self.ticks / self.simulator.trial_ticks).astype(np.float32)

    @property
    def trial_start(self) -> Flags:
        return np.equal(self.ticks, 0)

    @property
    def trial_over(self) -> Flags:
        return self.ticks >= self.simulator.trial_ticks

    @property
    def scores(self) -> Floats:
        return np.clip(self.record, 0.0, rules.FINISH_X)

    def start_trial(self, slot: int, world: int) -> None:
        """Begin `world` in `slot`. Nothing carries over from the slot's last trial."""
        self.worlds[slot] = world
        self.ticks[slot] = self.attempts[slot] = self.previous_action[slot] = 0
        self.previous_reward[slot], self.record[slot] = 0.0, rules.START_X
        self._spawn(slot)

    def step(self, actions: Actions, cut_holds: bool = False) -> Outcome:
        """Hold each slot's macro for one decision.

        A slot whose attempt ends loses the rest of the hold, and respawns after it. With
        `cut_holds`, any slot's ending stops the hold for all, as in the starter's runner.
        """
        x_before = self.obs[:, 0] * np.float32(self.simulator.x_scale)
        held = self._hold(actions, cut_holds)
        x, rewards, records = self._x[:held], self._rewards[:held], self._records[: held + 1]
        x *= np.float32(self.simulator.x_scale)
        # A simulation that has blown up counts as an ending, where the rover last stood.
        broken = ~np.isfinite(x + rewards)
        if broken.any():
            x[broken], rewards[broken] = np.broadcast_to(x_before, x.shape)[broken], 0.0
        endings = broken | self._endings[:held].any(axis=1)
        self.attempt_start = endings.any(axis=0)
        failed = np.zeros(self.slots, bool)
        ended = np.flatnonzero(self.attempt_start).tolist()
        for slot in ended:
            last = int(endings[:, slot].argmax())
            x[last + 1 :, slot], rewards[last + 1 :, slot] = x[last, slot], 0.0
            time_left = self.ticks[slot] + last + 1 < self.simulator.trial_ticks
            failed[slot] = time_left and x[last, slot] < rules.FINISH_X

        progress = x[-1] - x_before
        energy = (progress - rewards.sum(axis=0)) / np.float32(rules.REWARD_PER_COST)
        energy[ended] = 0.0
        records[0] = self.record
        for tick in range(held):
            np.maximum(records[tick], x[tick], out=records[tick + 1])
        rewards += np.float32(rules.FRONTIER_BONUS) * (records[1:] - records[:-1])
        self.previous_reward = (DISCOUNTS[:held] * rewards).sum(axis=0)
        self.previous_action[:] = actions
        self.record[:] = records[-1]
        self.ticks += held
        for slot in ended:
            if self.ticks[slot] < self.simulator.trial_ticks:
                self._spawn(slot)
        return Outcome(x[-1].copy(), progress, records[-1] - records[0], energy, failed)

    def _hold(self, actions: Actions, cut_holds: bool) -> int:
        """Run the decision's ticks, and return how many there were."""
        first, later = self._first_words[actions], self._held_words[actions]
        for tick in range(HOLD):
            terminated, truncated = self._endings[tick]
            words = later if tick else first
            self.simulator.step(words, self.obs, self._rewards[tick], terminated, truncated)
            self._x[tick] = self.obs[:, 0]
            if cut_holds and self._endings[tick].any():
                return tick + 1
        return HOLD

    def _spawn(self, slot: int) -> None:
        attempt = int(self.attempts[slot])
        seed = attempt_seed(int(self.worlds[slot]), attempt)
        self.simulator.reset_at(slot, seed, attempt == 0, self.obs[slot])
        self.attempts[slot] += 1
        self.attempt_start[slot] = True
