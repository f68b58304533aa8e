import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch

import train
from rover import rules, weights
from rover.simulator import Courses
from rover.training.job import Pulse
from rover.training.journal import METRICS_NAME, read_metrics
from rover.training.launch import new_job
from rover.training.learner import first_biases
from rover.training.reward import training_reward
from rover.training.settings import Settings
from rover.training.team import Team
from rover.training.worker import Worker

ROOT = Path(__file__).parent.parent
TRAIN, EVALUATE = ROOT / "train.py", ROOT / "evaluate.py"
PLATFORM = ROOT / "tests" / "platform"
EMBEDDED = Courses("embedded").open
PATIENCE = 90  # s; only a broken run waits this long


def run(*arguments, check=True, env=None, **options):
    """Run Python in a fresh process."""
    options = {"cwd": ROOT, "env": os.environ | (env or {}), "timeout": PATIENCE} | options
    command = [sys.executable, *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, **options)
    assert not check or finished.returncode == 0, finished.stderr
    return finished


def on_platform(edition="12", fault=""):
    return {"PYTHONPATH": str(PLATFORM), "STAND_IN_EDITION": edition, "STAND_IN_FAULT": fault}


@contextmanager
def training(folder, *flags, script=TRAIN):
    """A run in the background, logging to `folder/log`. Nothing of it outlives the block."""
    folder.mkdir(exist_ok=True)
    command = [sys.executable, script, "--output", folder, "--device", "cpu", "--slots", 16, *flags]
    with (folder / "log").open("w") as log:
        process = psutil.Popen(
            list(map(str, command)), stderr=log, start_new_session=True, cwd=ROOT
        )
    try:
        yield process
    finally:
        for stray in session_of(process):
            with suppress(psutil.NoSuchProcess):
                stray.kill()


def session_of(process):
    found = []
    for other in psutil.process_iter():
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            if os.getsid(other.pid) == process.pid and other.status() != psutil.STATUS_ZOMBIE:
                found.append(other)
    return found


def wait_until(condition):
    give_up = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.05)


def metrics(folder):
    return read_metrics(folder / METRICS_NAME) if (folder / METRICS_NAME).exists() else []


def load_policy(folder, obs_dim=148, action_dim=19):
    return weights.load(folder / rules.POLICY_NAME, obs_dim, action_dim)


def lively_policy(seed=0):
    """Untrained, but it drives, and its actions depend on its sensors and its memory."""
    torch.manual_seed(seed)
    policy = weights.Policy.blank(148, 19)
    policy.agent.actor.weight.data *= 20
    policy.agent.actor.bias.data = 2 * first_biases(rules.MACROS)
    policy.normaliser.var[:] = 0.05
    return policy


def make_job(open_simulator=EMBEDDED, seconds=60.0, **settings):
    defaults = {
        "simulator": "embedded",
        "slots": 8,
        "minibatches": 2,
        "precision": "float32",
        "invented": 0,
    }
    chosen, now = Settings(seconds=seconds, **defaults | settings), time.monotonic()
    return new_job(chosen, open_simulator, Pulse.shared(), now, now + seconds)


def make_worker(job, team=None):
    return Worker(job, team or Team(), partial(training_reward, settings=job.settings))


def iterate(worker, update, rollouts):
    for index in range(rollouts):
        train.collect(worker)
        worker.turn_over()
        update(index / rollouts)
        worker.update_normaliser()


class Toy:
    """The gas moves the rover 0.1 m a tick, and attempts end every `life` ticks."""

    name, obs_dim, macros, x_scale = "toy", 4, (0, 1, 2), 100.0

    def __init__(self, slots, trial_ticks=160, life=43):
        self.slots, self.trial_ticks, self.life = slots, trial_ticks, life
        self.x, self.age = np.ones(slots), np.zeros(slots, int)

    def reset_at(self, slot, seed, trial_start, obs):
        self.x[slot], self.age[slot] = 1.0, 0
        obs[:] = 1 / self.x_scale, 1000.0, 0.0, 7.0

    def step(self, words, obs, reward, terminated, truncated):
        self.x += 0.1 * (words & 1)
        self.age += 1
        reward[:], terminated[:], truncated[:] = 1.0, self.age == self.life, 0
        obs[:, 0], obs[:, 1], obs[:, 2], obs[:, 3] = (
            self.x / self.x_scale,
            1000 + self.age,
            words,
            7.0,
        )
