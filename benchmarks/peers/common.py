"""What both peers need around the runner."""

import numpy as np

from agent import Agent
from rms import RunningMeanStd
from rover import worlds
from rover.simulator import Spec
from rover.trials import TrialRunner
from rover.weights import Policy


def restart_finished(runner: TrialRunner, random: np.random.Generator) -> None:
    """Start a trial on a training world in every slot that has none under way."""
    slots = np.flatnonzero(runner.trial_over | (runner.attempts == 0))
    runner.start_trials(worlds.draw(worlds.TRAINING, random, len(slots)), slots)


def blank_policy(spec: Spec) -> Policy:
    return Policy(Agent(spec.obs_dim, spec.action_dim), RunningMeanStd(spec.obs_dim))
