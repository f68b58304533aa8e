"""Ticks into decisions: holds, respawns, the record and the previous reward.

Training and scoring both drive this runner, so the contest's transforms exist once.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from rover import rules
from rover.processes import heartbeat
from rover.simulator import Flags, Floats, Hold, Integers, Simulator
from rover.worlds import attempt_seed

HOLD = rules.TICKS_PER_DECISION
DISCOUNTS = (rules.REWARD_GAMMA ** np.arange(HOLD)).astype(np.float32)[:, None]
BELIEVABLE = 1e4  # no true X or tick's reward is this large


@dataclass(frozen=True)
class Outcome:
    """What one decision did in each slot, up to the attempt's ending if there was one."""

    x: Floats  # m, before any respawn
    progress: Floats  # change in X within the attempt
    record_gain: Floats  # metres added to the trial's record
    energy: Floats  # battery spent, judged from the reward; 0 at an ending, whose reward hides it
    failed: Flags  # the attempt ended short of the finish, with time on the clock
    seconds_left: Floats  # on the trial's clock


class TrialRunner:
    """Plays one trial in each slot of a simulator.

    The caller starts trials with `start_trials`; attempts respawn by themselves.
    """

    def __init__(self, simulator: Simulator) -> None:
        self.simulator, self.spec = simulator, simulator.spec
        slots = self.slots = simulator.slots
        self.obs = np.zeros((slots, self.spec.obs_dim), np.float32)
        self.previous_action = np.zeros(slots, np.int64)
        self.previous_reward = np.zeros(slots, np.float32)
        self.attempt_start = np.zeros(slots, bool)  # the rules' `previous_done`
        self.ticks = np.zeros(slots, np.int32)
        self.x = np.zeros(slots, np.float32)
        self.record = np.zeros(slots, np.float32)
        self.attempts = np.zeros(slots, np.int64)
        self.worlds = np.zeros(slots, np.int64)
        self._words = np.tile(np.array(self.spec.macros, np.int32), (HOLD, 1))  # [tick, action]
        self._words[1:] &= ~rules.ONE_SHOT

    @property
    def inputs(self) -> tuple[Floats, Integers, Floats, Flags, Floats]:
        """The arguments of `Agent.encoder_input` for the next decision, with the sensors raw."""
        rest = self.previous_action, self.previous_reward, self.attempt_start, self.elapsed
        return self.obs, *rest

    @property
    def elapsed(self) -> Floats:
        return (self.ticks / self.spec.trial_ticks).astype(np.float32)

    @property
    def trial_start(self) -> Flags:
        return np.equal(self.ticks, 0)

    @property
    def trial_over(self) -> Flags:
        return self.ticks >= self.spec.trial_ticks

    @property
    def scores(self) -> Floats:
        return np.clip(self.record, 0.0, rules.FINISH_X)

    def start_trials(self, worlds: ArrayLike, slots: ArrayLike | None = None) -> None:
        """Begin a world in each of `slots`, or in all. Nothing carries over from the last trial."""
        chosen = np.arange(self.slots) if slots is None else np.asarray(slots, np.int64)
        self.worlds[chosen] = worlds
        self.ticks[chosen] = self.attempts[chosen] = self.previous_action[chosen] = 0
        self.previous_reward[chosen], self.record[chosen] = 0.0, rules.START_X
        self._spawn(chosen, trial_start=True)

    def step(self, actions: Integers, cut_holds: bool = False) -> Outcome:
        """Hold each slot's macro for one decision.

        A slot whose attempt ends loses the rest of the hold, and respawns after it. With
        `cut_holds`, any slot's ending stops the hold for all, as in the starter's runner.
        """
        heartbeat.beat()
        x, rewards, endings = self._hold(actions, cut_holds)
        held = len(x)
        # A simulation that has blown up counts as an ending, where the rover last stood.
        lost, garbled = ~(np.abs(x) < BELIEVABLE), ~(np.abs(rewards) < BELIEVABLE)
        np.copyto(x, self.x, where=lost)
        np.copyto(rewards, 0.0, where=garbled)
        endings |= lost
        self.attempt_start[:] = endings.any(axis=0)
        failed = np.zeros(self.slots, bool)
        ended = np.flatnonzero(self.attempt_start)
        for slot in ended.tolist():
            last = int(endings[:, slot].argmax())
            x[last + 1 :, slot], rewards[last + 1 :, slot] = x[last, slot], 0.0
            time_left = self.ticks[slot] + last + 1 < self.spec.trial_ticks
            failed[slot] = time_left and x[last, slot] < rules.FINISH_X

        progress = x[-1] - self.x
        energy = (progress - rewards.sum(axis=0)) / np.float32(rules.REWARD_PER_COST)
        energy[self.attempt_start | garbled.any(axis=0)] = 0.0
        records = np.vstack((self.record, x))
        for tick in range(held):  # `np.maximum.accumulate` takes several times as long
            np.maximum(records[tick], x[tick], out=records[tick + 1])
        rewards += np.float32(rules.FRONTIER_BONUS) * (records[1:] - records[:-1])
        self.previous_reward = reduce(np.add, DISCOUNTS[:held] * rewards)  # one order for any batch
        self.previous_action[:], self.x[:], self.record[:] = actions, x[-1], records[-1]
        self.ticks += held
        self._spawn(ended[~self.trial_over[ended]], trial_start=False)
        seconds_left = np.float32(1 / rules.TICKS_PER_SECOND) * (self.spec.trial_ticks - self.ticks)
        return Outcome(x[-1], progress, records[-1] - records[0], energy, failed, seconds_left)

    def _hold(self, actions: Integers, cut_holds: bool) -> Hold:
        words = self._words.take(actions, axis=1)
        if not cut_holds:
            return self.simulator.hold(words, self.obs)
        ticks: list[Hold] = []
        while len(ticks) < HOLD and not (ticks and ticks[-1].ended.any()):
            ticks.append(self.simulator.hold(words[len(ticks), None], self.obs))
        return Hold(*map(np.concatenate, zip(*ticks, strict=True)))

    def _spawn(self, slots: Integers, trial_start: bool) -> None:
        if len(slots):
            seeds = map(attempt_seed, self.worlds[slots].tolist(), self.attempts[slots].tolist())
            self.obs[slots] = self.simulator.reset(slots, np.fromiter(seeds, np.int64), trial_start)
            self.x[slots], self.attempt_start[slots] = rules.START_X, True
            self.attempts[slots] += 1
