"""Scores the scripted drivers, on the worlds that `evaluate.py` uses."""

from functools import partial

import tyro

from rover.sim.drivers import SCRIPTS
from rover.system.machine import usable_cores
from rover.trials import worlds
from rover.trials.courses import Courses
from rover.trials.scoring import Driver, play
from rover.trials.statistics import Estimate


def scripted(name: str) -> Driver:
    return lambda runner: SCRIPTS[name](runner.obs)


def main(
    names: tuple[str, ...] = tuple(SCRIPTS),
    split: str = "train",
    trials: int = 2048,
    seed: int = 0,
) -> None:
    chosen, courses = worlds.draw(worlds.REPORT, seed, trials), Courses("embedded", split)
    print(f"embedded simulator, {split} split, {trials} trials, seed {seed}")
    for name in names:
        scores = play(partial(scripted, name), courses.open, chosen, cores=usable_cores())
        print(f"{name:<12} {Estimate.of(scores):.1f} m, standard deviation {scores.std():.1f} m")


if __name__ == "__main__":
    tyro.cli(main)
