"""The training reward. It is not the score, and the policy's inputs never see it."""

from typing import Any, NamedTuple

import numpy as np
import torch

from rover import rules
from rover.training import drain
from rover.training.fusion import fused
from rover.training.settings import Settings
from rover.trials import worlds
from rover.trials.runner import HOLD, Outcome, TrialRunner
from rover.trials.simulator import Floats, Simulator

DECISION = HOLD / rules.TICKS_PER_SECOND  # s
USUAL_SPEED = 2.0  # m/s, over a whole trial
MOST_ENERGY = 5.0  # per decision; more would be a term of the reward that we do not know
MOST_METRES = 5.0  # per decision; more is a glitch of the sensor
STUCK_METRES, STUCK_SECONDS = 0.5, 10.0  # an attempt ends that gains no more in so long
BATTERY, CAPACITY = 6, 75.0  # its sensor, in edition 12
LEAST_RESERVE = 3.0  # of the battery


class State(NamedTuple):
    """What the reward remembers, a number for each slot. Each is 0 when a trial starts."""

    mark: Floats  # m; the X at which the rover last counted as moving
    still: Floats  # s since then
    charged: Floats  # the part of a crash's cost that has been charged ahead


@fused
def training_reward(
    outcome: Outcome, settings: Settings, progress: float, state: State
) -> dict[str, Floats]:
    """The terms whose sum PPO maximises, in metres. `progress` goes from 0 to 1 over the run.

    A crash is charged at once, because its true cost, driving the same ground again, lies beyond
    the discount's horizon. That cost is never more than the time left could have added. Energy
    has a price for the same reason, but charging earns nothing, or the rover might stop for it.
    A slow death would be discounted, so its charge falls due as it nears, and escape refunds it.

    On a GPU the arrays and `progress` are tensors, so keep to operators and methods such as `clip`,
    and change `state` in place.
    """
    thrown_away = outcome.x.clip(max=USUAL_SPEED * outcome.seconds_left)
    crash_cost = settings.crash_cost + settings.crash_share * thrown_away
    danger = settings.early_charge * _danger(outcome, settings, state)
    due = crash_cost * (danger + outcome.failed).clip(max=1)
    charge = due - state.charged
    state.charged[:] = due * ~outcome.failed
    return {
        "record": outcome.record_gain.clip(max=MOST_METRES),
        "progress": settings.progress_pay * outcome.progress.clip(-MOST_METRES, MOST_METRES),
        "energy": -settings.energy_price * outcome.energy.clip(0.0, MOST_ENERGY),
        "crash": -charge,
    }


def _danger(outcome: Outcome, settings: Settings, state: State) -> Floats:
    """From 0 to 1, as the rover comes to be stuck, or its battery to be flat."""
    moved = outcome.x >= state.mark + STUCK_METRES
    state.mark[:] = (state.mark + moved * (outcome.x - state.mark)) * ~outcome.failed
    state.still[:] = ~moved * (state.still + DECISION)
    stuck = ((state.still - 1) / (STUCK_SECONDS - 1)).clip(0, 1)
    if not settings.battery_reserve:
        return stuck
    reserve = LEAST_RESERVE + settings.battery_reserve * outcome.seconds_left
    flat = (1 - CAPACITY * outcome.obs[:, BATTERY] / reserve).clip(0, 1)
    xp: Any = torch if isinstance(flat, torch.Tensor) else np
    return xp.fmax(stuck, flat)  # which passes over a broken sensor's NaN


def shows_energy(simulator: Simulator) -> tuple[bool, bool]:
    """Whether a short drive's `Outcome.energy` is believable; and its drain and battery."""
    runner = TrialRunner(simulator)
    runner.start_trials(worlds.draw(worlds.TRAINING, np.random.default_rng(), runner.slots))
    gas = np.full(runner.slots, runner.spec.macros.index(rules.Control.GAS))
    energy, obs = zip(
        *((runner.step(gas).energy, runner.obs.copy()) for _ in range(15)), strict=True
    )
    in_reward = bool(0.01 < np.median(energy) * rules.TICKS_PER_SECOND / HOLD < 1)
    if runner.spec.obs_dim != rules.OBS_DIM or np.vstack(obs)[:, drain.SPARE].any():
        return in_reward, False
    low, high = np.quantile(drain.read(np.vstack(obs)), (0.25, 0.75))
    first, last = (CAPACITY * np.median(one[:, BATTERY]) for one in (obs[0], obs[-1]))
    return in_reward, bool(0.01 < low <= high < 1.5 and CAPACITY / 2 < last < first <= CAPACITY)
