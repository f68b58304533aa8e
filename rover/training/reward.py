"""The training reward. It is not the score, and the policy's inputs never see it."""

import numpy as np

from rover.training.settings import Settings
from rover.trials import Floats, Outcome, TrialRunner


def training_reward(outcome: Outcome, runner: TrialRunner, settings: Settings) -> Floats:
    """What PPO maximises, in metres. The policy's previous-reward input never sees it."""
    lost = outcome.x
    if v := settings.opt("pace"):
        lost = np.minimum(lost, v * 120 * (1 - runner.elapsed))
    crash_cost = settings.crash_cost + settings.crash_share * lost
    pay = settings.opt("record", 1) * outcome.record_gain + settings.progress_pay * outcome.progress
    return pay - outcome.failed * crash_cost
