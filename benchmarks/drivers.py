"""Scores the scripted drivers, on the worlds that `evaluate.py` uses."""

from functools import partial

import tyro

from rover import worlds
from rover.machine import usable_cores
from rover.scoring import Driver, Estimate, play
from rover.sim.drivers import SCRIPTS
from rover.simulator import Courses, Split


def scripted(name: str) -> Driver:
    return lambda runner: SCRIPTS[name](runner.obs)


def main(
    names: tuple[str, ...] = tuple(SCRIPTS),
    split: Split = "train",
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
