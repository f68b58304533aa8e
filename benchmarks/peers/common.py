"""What both peers need around the runner."""

import numpy as np

from rover import worlds
from rover.trials import TrialRunner


def restart_finished(runner: TrialRunner, random: np.random.Generator) -> None:
    """Start a trial on a training world in every slot that has none under way."""
    for slot in np.flatnonzero(runner.trial_over | (runner.attempts == 0)).tolist():
        runner.start_trial(slot, worlds.draw(worlds.TRAINING, random, 1)[0])
