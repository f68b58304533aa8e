"""The training reward. It is not the score, and the policy's inputs never see it."""

import numpy as np

from rover import rules
from rover.training.settings import Settings
from rover.trials import Floats, Outcome, TrialRunner

USUAL_SPEED = 2.0  # m/s, over a whole trial


def training_reward(outcome: Outcome, runner: TrialRunner, settings: Settings) -> Floats:
    """What PPO maximises, in metres.

    A crash is charged at once, because its true cost, driving the same ground again, lies beyond
    the discount's horizon. That cost is never more than the time left could have added.
    """
    seconds_left = (runner.simulator.trial_ticks - runner.ticks) / rules.TICKS_PER_SECOND
    thrown_away = np.minimum(outcome.x, USUAL_SPEED * seconds_left)
    crash_cost = settings.crash_cost + settings.crash_share * thrown_away
    pay = outcome.record_gain + settings.progress_pay * outcome.progress
    return (pay - outcome.failed * crash_cost).astype(np.float32)
