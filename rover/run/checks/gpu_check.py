"""Whether the GPU's simulator may stand in for the CPU's: it must agree with it, and be faster."""

import time
from functools import partial

import numpy as np

from rover import rules
from rover.system.errors import RoverError
from rover.trials import worlds
from rover.trials.courses import Courses
from rover.trials.runner import TrialRunner
from rover.trials.simulator import Floats

WORLDS, DECISIONS = 64, 225  # 30 s
GPU_SLOTS = 16384
EARLY = 8  # decisions, before rounding has had the time to tell
SENSOR_TOLERANCE, METRES_TOLERANCE = 0.02, 0.5  # on the median world


def drive(runner: TrialRunner) -> tuple[Floats, Floats, float]:
    """The same worlds and actions for any runner. Returns early sensors, records and ticks/s."""
    random, gas = np.random.default_rng(0), runner.spec.macros.index(rules.Control.GAS)
    macros = [action for action, word in enumerate(runner.spec.macros) if word & rules.Control.GAS]
    plan = np.where(random.random((DECISIONS, WORLDS)) < 0.9, gas, random.choice(macros, WORLDS))
    plan[1:4:2] = runner.spec.macros.index(rules.Control.DRIVE_MODE)
    plan[EARLY - 2] = runner.spec.macros.index(rules.Control.LIDAR)
    actions = runner.array(np.tile(plan, runner.slots // WORLDS))
    runner.start_trials(worlds.draw(worlds.TRAINING, 0, WORLDS) * (runner.slots // WORLDS))
    for decision in actions[:EARLY]:
        runner.step(decision)
    sensors, began = runner.numpy(runner.obs)[-WORLDS:].copy(), time.perf_counter()
    for decision in actions[EARLY:]:
        runner.step(decision)
    records = runner.numpy(runner.record)[-WORLDS:]
    ticks = (DECISIONS - EARLY) * rules.TICKS_PER_DECISION * runner.slots
    return sensors, records, ticks / (time.perf_counter() - began)


def require_agreement(on_gpu: TrialRunner, on_cpu: TrialRunner) -> tuple[float, float]:
    """Returns the ticks per second of each."""
    (sensors, records, rate), (true_sensors, true_records, cpu_rate) = map(drive, (on_gpu, on_cpu))
    median = partial(np.median, axis=0)
    if not (error := median(abs(sensors - true_sensors)).max()) <= SENSOR_TOLERANCE:
        raise RoverError(f"a sensor differs from the CPU's by {error:.3g}")
    if not (error := median(abs(records - true_records))) <= METRES_TOLERANCE:
        raise RoverError(f"its rovers end {error:.3g} m from the CPU's")
    return rate, cpu_rate


def require_sound_and_faster(device: str, cores: int) -> None:
    on_gpu = TrialRunner(Courses("embedded", device=device).open(GPU_SLOTS))
    rate, core_rate = require_agreement(on_gpu, TrialRunner(Courses("embedded").open(WORLDS)))
    if rate <= cores * core_rate:
        raise RoverError(
            f"it plays {rate:.3g} ticks a second, and the cores {cores * core_rate:.3g}"
        )
