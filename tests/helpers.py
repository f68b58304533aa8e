import errno
import math
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import torch

import train
from agent import Agent
from rms import RunningMeanStd
from rover import policy_format, rules, weights
from rover.run import launch
from rover.run.checkpoint import Checkpoint
from rover.run.job import Status
from rover.run.logger import METRICS_NAME, read_metrics
from rover.training.envs import Simulators
from rover.training.priors import first_biases
from rover.training.settings import Settings
from rover.trials.courses import Courses
from rover.trials.simulator import Hold, Spec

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
def training(folder, *flags, script=TRAIN, env=None):
    """A run in the background, logging to `folder/log`. Nothing of it outlives the block."""
    folder.mkdir(exist_ok=True)
    command = [sys.executable, script, "--output", folder, "--device", "cpu", "--slots", 16, *flags]
    with (folder / "log").open("w") as log:
        process = psutil.Popen(
            list(map(str, command)),
            stderr=log,
            start_new_session=True,
            cwd=ROOT,
            env=os.environ | (env or {}),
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
    return read_metrics(folder / METRICS_NAME)


def load_policy(folder, obs_dim=148, action_dim=19):
    return weights.Policy.of(policy_format.read(folder / rules.POLICY_NAME, obs_dim, action_dim))


def small_disk(folder, size):
    """A `Path.write_bytes` that fails part way once the files in `folder` would exceed `size`."""
    write = Path.write_bytes

    def write_bytes(path, content):
        used = sum(file.stat().st_size for file in folder.iterdir() if file.is_file())
        if used + len(content) <= size:
            return write(path, content)
        write(path, content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    return write_bytes


def lively_policy(seed=0):
    """Untrained, but it drives, and its actions depend on its sensors and its memory."""
    torch.manual_seed(seed)
    policy = weights.Policy(Agent(148, 19), RunningMeanStd(148))
    policy.agent.actor.weight.data *= 20
    policy.agent.actor.bias.data = 2 * first_biases(rules.MACROS)
    policy.rms.var[:] = 0.05
    return policy


class Toy:
    """The gas moves the rover 0.1 m a tick, and attempts end every `life` ticks."""

    def __init__(self, slots, trial_ticks=160, life=43):
        self.spec = Spec(4, (0, 1, 2), 100.0, trial_ticks)
        self.slots, self.life = slots, life
        self.x, self.age = np.ones(slots), np.zeros(slots, int)

    def reset(self, slots, seeds, trial_start):
        self.x[slots], self.age[slots] = 1.0, 0
        return np.tile(np.float32([0.01, 1000, 0, 7]), (len(slots), 1))

    def hold(self, words, obs):
        hold = Hold.empty(words)
        for tick, word in enumerate(words):
            self.age += 1
            hold.rewards[tick], hold.ended[tick] = self.tick(word, obs)
            hold.x[tick] = self.x
        return hold

    def tick(self, words, obs):
        """Returns the reward, and whether the attempt ends."""
        self.x += 0.1 * (words & 1)
        obs[:, 0], obs[:, 1], obs[:, 2], obs[:, 3] = self.x / 100, 1000 + self.age, words, 7
        return 1.0, self.age == self.life


def toy_simulators(toy=Toy):
    return Simulators(toy(1).spec, toy, embedded=False)


def toy_settings(**settings):
    defaults = {"slots": 8, "minibatches": 2, "segment": 10, "precision": "float32"}
    defaults |= {"batch_for": None, "battery_reserve": 0.0}
    budget = {"seconds": math.inf, "ticks": 6400}
    return Settings(**defaults | budget | settings)


def make_job(output, toy=Toy, resumed=None, **settings):
    """A job as `launch` prepares it, by default of ten rollouts on a toy."""
    output.mkdir(exist_ok=True)
    chosen, now = toy_settings(output=output, resume=bool(resumed), **settings), time.monotonic()
    status = Status.new()
    status.deadline = now + chosen.seconds
    job = launch.new_job(chosen, train.first_network, toy_simulators(toy), status, now, resumed)
    return replace(job, best=weights.Policy.of(launch.open_output(job)))


def work(job):
    """Train in this process. Returns the last checkpoint."""
    launch.work(train.train, job)
    return Checkpoint.load(job.checkpoint_path)


class Lever(Toy):
    """Only the brake moves the rover, so the first weights stand still and any learning shows."""

    def tick(self, words, obs):
        return super().tick(np.where(words == 2, 1, 0), obs)


# Enough to learn the `Lever`.
QUICK = {"slots": 32, "ticks": 51_200, "adam_rate": 0.01, "gamma": 0.5, "crash_cost": 0}
