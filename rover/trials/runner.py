"""Ticks into decisions: holds, respawns, the record and the previous reward.

Training and scoring both drive this runner, so the contest's transforms exist once.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rover import rules
from rover.system.processes import heartbeat
from rover.trials.simulator import Flags, Floats, Hold, Integers, OnDevice, Simulator, Words
from rover.trials.worlds import attempt_seed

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
    action: Integers  # its index among the macros
    attempt: Integers  # from 1
    obs: Floats  # [slots, obs_dim], raw, for the next decision: after an ending, the respawn's


class TrialRunner:
    """Plays one trial in each slot of a simulator.

    The caller starts trials with `start_trials`; attempts respawn by themselves. The arrays are
    NumPy's, or tensors if the simulator is `OnDevice`. So that a GPU can replay `step`, it changes
    them in place, and never branches on what they hold.
    """

    def __init__(self, simulator: Simulator) -> None:
        self.simulator, self.spec, self.slots = simulator, simulator.spec, simulator.slots
        self._on_device = simulator if isinstance(simulator, OnDevice) else None
        self.device = self._on_device.device if self._on_device else "cpu"

        def zeros(dtype: type, *shape: int) -> Any:
            return self.array(np.zeros((self.slots, *shape), dtype))

        self.obs: Floats = zeros(np.float32, self.spec.obs_dim)
        self.previous_action: Integers = zeros(np.int64)
        self.previous_reward: Floats = zeros(np.float32)
        self.attempt_start: Flags = zeros(bool)  # the rules' `previous_done`
        self.ticks: Words = zeros(np.int32)
        self.x: Floats = zeros(np.float32)
        self.record: Floats = zeros(np.float32)
        self.attempts: Integers = zeros(np.int64)
        self.worlds: Integers = zeros(np.int64)
        words = np.tile(np.array(self.spec.macros, np.int32), (HOLD, 1))  # [tick, action]
        words[1:] &= ~rules.ONE_SHOT
        self._words, self._discounts = self.array(words), self.array(DISCOUNTS)
        self._slots = self.array(np.arange(self.slots))

    @property
    def _xp(self) -> Any:
        return self._on_device.xp if self._on_device else np

    def array(self, values: Any) -> Any:
        """`values`, as the kind of array that this runner holds."""
        return self._xp.asarray(values, device=self.device)

    def numpy(self, array: Any) -> NDArray[Any]:
        return array.cpu().numpy() if self._on_device else array

    @property
    def inputs(self) -> tuple[Floats, Integers, Floats, Flags, Floats]:
        """The arguments of `Agent.encoder_input` for the next decision, with the sensors raw."""
        rest = self.previous_action, self.previous_reward, self.attempt_start, self.elapsed
        return self.obs, *rest

    @property
    def elapsed(self) -> Floats:
        share: Any = self.ticks / self.spec.trial_ticks
        return share if self._on_device else share.astype(np.float32)

    @property
    def trial_start(self) -> Flags:
        return self.ticks == 0

    @property
    def trial_over(self) -> Flags:
        return self.ticks >= self.spec.trial_ticks

    @property
    def scores(self) -> Floats:
        return self.record.clip(0.0, rules.FINISH_X)

    def start_trials(self, worlds: ArrayLike, slots: ArrayLike | None = None) -> None:
        """Begin a world in each of `slots`, or in all. Nothing carries over from the last trial."""
        slots = np.arange(self.slots) if slots is None else np.asarray(slots, np.int64)
        if len(slots):
            chosen, worlds = self.array(slots), np.full(len(slots), worlds, np.int64)
            self.obs[chosen] = self.simulator.reset(slots, worlds, True)
            self.worlds[chosen], self.attempts[chosen] = self.array(worlds), 1
            self.ticks[chosen] = self.previous_action[chosen] = self.previous_reward[chosen] = 0
            self.x[chosen] = self.record[chosen] = rules.START_X
            self.attempt_start[chosen] = True

    def step(self, actions: Integers, cut_holds: bool = False) -> Outcome:
        """Hold each slot's macro for one decision.

        A slot whose attempt ends loses the rest of the hold, and respawns after it. With
        `cut_holds`, any slot's ending stops the hold for all, as in the starter's runner.
        """
        heartbeat.beat()
        outcome, due = self._count(actions, *self._hold(actions, cut_holds))
        self._respawn(due)
        self.attempts += due
        return outcome

    def _count(
        self, actions: Integers, x: Floats, rewards: Floats, endings: Flags
    ) -> tuple[Outcome, Flags]:
        """Take in a hold's ticks. Also returns which slots must respawn."""
        xp = self._xp
        # A simulation that has blown up counts as an ending, where the rover last stood.
        placed, legible = abs(x) < BELIEVABLE, abs(rewards) < BELIEVABLE
        x, endings = xp.where(placed, x, self.x), endings | ~placed
        ended = endings.any(0)
        played = endings.cumsum(0) == endings  # the ticks up to the first ending, and that one
        ticks_played = played.sum(0)
        last_x = x[ticks_played - 1, self._slots]
        x, rewards = xp.where(played, x, last_x), xp.where(played & legible, rewards, 0.0)
        time_left = self.ticks + ticks_played < self.spec.trial_ticks
        failed = ended & time_left & (last_x < rules.FINISH_X)

        progress = last_x - self.x
        energy = (progress - rewards.sum(0)) / rules.REWARD_PER_COST
        energy = xp.where(~ended & legible.all(0), energy, 0.0)
        records = xp.concatenate([self.record[None], x])
        for tick in range(len(x)):
            records[tick + 1] = xp.maximum(records[tick], x[tick])
        record, bonus = records[-1], rules.FRONTIER_BONUS * (records[1:] - records[:-1])
        # Python's sum, whose rounding does not depend on the number of slots.
        gain, reward = record - self.record, sum(self._discounts[: len(x)] * (rewards + bonus))
        self.previous_action[:], self.previous_reward[:] = actions, reward
        self.record[:], self.attempt_start[:] = record, ended
        self.ticks += len(x)
        due = ended & ~self.trial_over
        self.x[:] = xp.where(due, rules.START_X, last_x)
        seconds_left: Any = (self.spec.trial_ticks - self.ticks) / rules.TICKS_PER_SECOND
        context = seconds_left, actions, self.attempts + 0, self.obs
        return Outcome(last_x, progress, gain, energy, failed, *context), due

    def _hold(self, actions: Integers, cut_holds: bool) -> Hold:
        words = self._words[:, actions]
        if not cut_holds:
            return self.simulator.hold(words, self.obs)
        ticks: list[Hold] = []
        while len(ticks) < HOLD and not (ticks and ticks[-1].ended.any()):
            ticks.append(self.simulator.hold(words[len(ticks), None], self.obs))
        return Hold(*map(self._xp.concatenate, zip(*ticks, strict=True)))

    def _respawn(self, due: Flags) -> None:
        if self._on_device:
            self._on_device.respawn(due, self.worlds, self.attempts, self.obs)
        elif len(slots := np.flatnonzero(due)):
            seeds = map(attempt_seed, self.worlds[slots].tolist(), self.attempts[slots].tolist())
            self.obs[slots] = self.simulator.reset(slots, np.fromiter(seeds, np.int64), False)
