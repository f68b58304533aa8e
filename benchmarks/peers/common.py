"""What both peers start from."""

from agent import Agent
from rms import RunningMeanStd
from rover.trials.simulator import Spec
from rover.weights import Policy


def blank_policy(spec: Spec) -> Policy:
    return Policy(Agent(spec.obs_dim, spec.action_dim), RunningMeanStd(spec.obs_dim))
