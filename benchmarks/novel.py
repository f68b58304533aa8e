"""Measures how hard the `novel` splits are, and how fair.

Hard: the policies' scores and early endings. Fair: whether a zone can be crossed at a useful pace,
both by the beam search, which knows the future, and by a script that has only the sensors.
"""

# ruff: noqa: E402
from rover.machine import use_one_thread_per_task

use_one_thread_per_task()

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import tyro
from numpy.typing import NDArray

from benchmarks.ceiling import STRIDE, Moment, search
from benchmarks.drivers import scripted
from rover import rules, weights, worlds
from rover.errors import clear_errors, require_between
from rover.rules import MACROS, Control
from rover.scoring import BATCH, Driver, PolicyDriver, decisions
from rover.sim.biome import Biome
from rover.sim.biomes import ANCHORS
from rover.sim.core import EmbeddedSimulator
from rover.sim.drivers import GAS, Actions, Geared, Observations
from rover.sim.kernel import Table
from rover.sim.power import CAPACITY
from rover.sim.sensors import Sensor
from rover.sim.splits import pool_of
from rover.simulator import Spec
from rover.statistics import Estimate
from rover.trials import TrialRunner

Numbers = NDArray[np.float64]
DECISION = rules.TICKS_PER_DECISION / rules.TICKS_PER_SECOND  # s
USEFUL_PACE = 1.0  # m/s; a slower crossing does not count
UNAWARE = 8  # decisions into a zone, for which the `best` script still drives
BRANCHES = 128
SPEED_LIMITS = (np.inf, 3.5, 2.5, 1.5)  # m/s; a search that fails tries again under the next
COAST, BRAKE = MACROS.index(0), MACROS.index(Control.BRAKE)
TWO_GEARS = Geared(2, 0.33, 0.1, 4.0, True)  # what caution alone is worth
ENTRIES = 32  # to tune a biome's script on, and as many again to judge it on
ROUNDS, SCRIPTS, PARENTS, TRIES, MUTATION = 5, 48, 6, 5, 0.2
# A script takes one value from each row. Repeats make a value likelier.
HABITS = {
    "top_gear": (1, 2, 2, 3, 4, 6),
    "cruise": (1.4, 1.8, 2.3, 2.8, 3.5, 4.5, np.inf, np.inf),  # m/s; coasts above, then brakes
    "drive_mode": (0, 1, 2, 2, 2),
    "lean": (-1, -0.1, 0, 0, 0, 0.1, 1),  # the pitch that it tilts toward
    "lean_limit": (0.05, 0.1, 0.25, np.inf),
    "warm_to": (-99, -99, 20, 90),  # °C
    "drive_for": (0.5, 1, 2, 4, 999, 999, 999, 999),  # s, and then it rests
    "rest_for": (0.3, 0.6, 1.2, 2.4),  # s
    "rests_braking": (0, 1),
    "alarming_drain": (1, 2, np.inf, np.inf),  # battery per second, at which it rests too
    "alarming_pitch_rate": (0.6, 1.2, np.inf, np.inf),
}


@dataclass(frozen=True)
class Played:
    scores: Numbers
    ended_early: NDArray[np.bool_]
    visits: Numbers  # by biome of the pool: attempts that reached a zone of it
    endings: Numbers  # and attempts that ended early in one


def play(driver: Driver, pool: Sequence[Biome], chosen: Sequence[int]) -> Played:
    simulator = EmbeddedSimulator(len(chosen), pool)
    runner, slots = TrialRunner(simulator), np.arange(len(chosen))
    visits, endings = np.zeros((2, len(simulator.biomes)))
    early, (before, furthest) = np.zeros(len(slots), bool), np.zeros((2, len(slots)), int)
    for outcome in decisions(runner, driver, chosen):
        biomes, zone = simulator.worlds["zones"]["biome"], simulator.rovers["zone"].copy()
        np.add.at(visits, biomes[slots, zone], zone > furthest)
        np.add.at(endings, biomes[slots, before], outcome.failed)
        before, furthest = zone, np.where(runner.attempt_start, 0, np.maximum(furthest, zone))
        early |= outcome.failed
    return Played(
        runner.scores.astype(float), early, *(n[len(ANCHORS) :] for n in (visits, endings))
    )


def find_entries(biome: Biome, count: int) -> list[Moment]:
    """Where the `best` script stands about a second after it first enters a zone of `biome`."""
    simulator = EmbeddedSimulator(2 * count + 16, [biome])
    runner, rovers = TrialRunner(simulator), simulator.rovers
    inside, entries = np.zeros(runner.slots, int), {}
    for outcome in decisions(runner, scripted("best"), worlds.draw(worlds.REPORT, 1, runner.slots)):
        inside += (inside > 0) | (rovers["zone"] == 1)
        # An attempt that ends meanwhile leaves its last moment, from which all are likely to fail.
        inside[(inside > 0) & runner.attempt_start] += UNAWARE
        for slot in np.flatnonzero((inside > 0) & (inside <= UNAWARE)).tolist():
            entries[slot] = Moment(rovers[[slot]], simulator.worlds[[slot]], outcome.x, (biome,))
        if runner.ticks[0] > rules.TRIAL_TICKS // 3:
            break
    return [entries[slot] for slot in sorted(entries)][:count]


def metres_left(entry: Moment) -> float:
    return float(entry.world["zones"]["end"][0, 1] - entry.rover["x"][0])


def _reserves(limit: float, rovers: Table) -> Numbers:
    """In metres. Without these, the search runs into a slow hazard until no branch can escape."""
    strain = 0.005 * (rovers["temperature"] - 20) ** 2 + 30 * rovers["buildup"] ** 2
    haste = 5 * np.maximum(rovers["vx"] - limit, 0)
    return rovers["battery"] + 5 * rovers["running"] - strain - haste


def searched_pace(entry: Moment) -> float:
    """The search's pace to the zone's end, in m/s, or 0 if it gets there too late or never."""
    way, goal = metres_left(entry), entry.world["zones"]["end"][0, 1]
    length = int(way / USEFUL_PACE / DECISION)
    for limit in SPEED_LIMITS:
        reached = search(entry, length, branches=BRANCHES, reserves=partial(_reserves, limit))
        for strides, x in enumerate(reached, start=1):
            if x >= goal:
                return way / (strides * STRIDE * DECISION)
    return 0.0


class Scripts:
    """One script for each slot, from its row of `habits`. They read nothing but the sensors."""

    def __init__(self, habits: Numbers) -> None:
        self.habits = habits
        self.memory = np.zeros((len(habits), 2))  # the last battery; s since the rest ended

    def __call__(self, obs: Observations) -> Actions:
        habit, (battery, driven) = dict(zip(HABITS, self.habits.T, strict=True)), self.memory.T
        # `Geared` wants both wheels, a level nose and 60 °C, so it is shown the errors from ours.
        shown = obs.copy()
        shown[:, Sensor.DRIVE_MODE] = 2 * obs[:, Sensor.DRIVE_MODE] == habit["drive_mode"]
        shown[:, Sensor.PITCH] -= habit["lean"]
        shown[:, Sensor.TEMPERATURE] += (60 - habit["warm_to"]) / 120
        geared = replace(TWO_GEARS, top_gear=habit["top_gear"], lean_limit=habit["lean_limit"])
        actions = geared(shown)

        drain = (battery - CAPACITY * obs[:, Sensor.BATTERY]) / DECISION
        alarmed = drain > habit["alarming_drain"]
        alarmed |= 10 * np.abs(obs[:, Sensor.PITCH_RATE]) > habit["alarming_pitch_rate"]
        rests = (driven >= habit["drive_for"]) | (alarmed & (driven >= 0))
        driven[:] = np.where(rests, -habit["rest_for"], driven + DECISION)
        battery[:] = CAPACITY * obs[:, Sensor.BATTERY]
        excess = 20 * obs[:, Sensor.VX] - habit["cruise"]
        brakes = (excess > 0.6) | ((driven < 0) & (habit["rests_braking"] > 0))
        pedal = np.select([brakes, (excess > 0) | (driven < 0)], [BRAKE, COAST], actions)
        return np.where(np.take(MACROS, actions) & Control.GAS, pedal, actions)


def cross(habits: Numbers, entries: Sequence[Moment]) -> tuple[Numbers, Numbers]:
    """Each script from its entry: the share of the way that it gets, and its pace if all of it."""
    rovers = np.concatenate([entry.rover for entry in entries])
    grounds = np.concatenate([entry.world for entry in entries])
    start, way = rovers["x"].copy(), np.array([metres_left(entry) for entry in entries])
    shares, paces = np.zeros((2, len(entries)))
    live, scripts, seconds = np.arange(len(entries)), Scripts(habits), 0.0
    obs = None
    while len(live):  # those that are done leave the batch
        simulator = EmbeddedSimulator(len(live), entries[0].pool)
        runner, going = TrialRunner(simulator), np.ones(len(live), bool)
        simulator.rovers[:], simulator.worlds[:] = rovers, grounds
        while going.mean() > 0.6:
            outcome = runner.step(np.full(len(live), GAS) if obs is None else scripts(obs))
            obs, seconds = runner.obs, seconds + DECISION
            going &= ~runner.attempt_start & (seconds * USEFUL_PACE <= way[live])
            shares[live[going]] = np.minimum((outcome.x - start[live]) / way[live], 1)[going]
            through = going & (shares[live] == 1)
            paces[live[through]] = way[live[through]] / seconds
            going &= ~through
        live, obs = live[going], runner.obs[going]
        rovers, grounds = simulator.rovers[going], simulator.worlds[going]
        scripts.habits, scripts.memory = scripts.habits[going], scripts.memory[going]
    return shares, paces


def tune(entries: Sequence[Moment]) -> Numbers:
    """The habits that get furthest from `entries`, by a few rounds of mutation and selection."""
    random = np.random.default_rng(0)

    def any_habits() -> Numbers:
        return np.column_stack([random.choice(values, SCRIPTS) for values in HABITS.values()])

    def ranked(habits: Numbers, tries: int) -> Numbers:
        chosen = [entries[index] for index in random.permutation(len(entries))[:tries]]
        shares, paces = cross(habits.repeat(len(chosen), axis=0), chosen * len(habits))
        merit = (shares + (paces > 0) + 0.03 * paces).reshape(len(habits), -1).mean(axis=1)
        return habits[np.argsort(-merit)]

    parents = ranked(np.vstack((any_habits(), any_habits())), TRIES - 2)[:PARENTS]
    for _ in range(ROUNDS - 1):
        children = np.resize(parents, (SCRIPTS, len(HABITS)))
        children = np.where(random.random(children.shape) < MUTATION, any_habits(), children)
        parents = ranked(np.vstack((parents, children[PARENTS:])), TRIES)[:PARENTS]
    return ranked(parents, len(entries))[0]


def fairness(biome: Biome, cases: int) -> tuple[Numbers, Numbers]:
    """The paces of the search, and of a script tuned on other entries. 0 is a failure."""
    entries = find_entries(biome, 2 * ENTRIES)
    judged = entries[ENTRIES:]
    habits = np.tile(tune(entries[:ENTRIES]), (len(judged), 1))
    return np.array([searched_pace(entry) for entry in judged[:cases]]), cross(habits, judged)[1]


def _crossings(paces: Numbers) -> str:
    passed = paces[paces > 0]
    return f"{len(passed):>3} of {len(paces)}" + (
        f" at {passed.mean():.1f} m/s" if len(passed) else ""
    )


def main(
    policies: tyro.conf.Positional[tuple[Path, ...]] = (),
    halves: tuple[Literal["open", "closed"], ...] = ("open", "closed"),
    trials: int = 512,
    cases: int = 8,
    reveal_closed: bool = False,
) -> None:
    """Play TRIALS with each of POLICIES and two scripts, and search CASES zones of each biome.

    The closed half is reported only in total, unless REVEAL_CLOSED.
    """
    require_between("trials", trials, 1, 16 * BATCH)
    require_between("cases", cases, 1, ENTRIES)
    drivers: dict[str, Callable[[], Driver]] = {
        "best": partial(scripted, "best"),
        "best, in two gears": lambda: lambda runner: TWO_GEARS(runner.obs),
    }
    scripts = len(drivers)
    for path in policies:
        drivers[str(path)] = partial(PolicyDriver, weights.load(path, Spec()))
    for half in halves:
        pool, runs = pool_of(f"novel-{half}"), []
        print(f"embedded simulator, novel-{half} split, {trials} trials")
        for name, new_driver in drivers.items():
            runs.append(run := play(new_driver(), pool, worlds.draw(worlds.REPORT, 0, trials)))
            print(
                f"{name}: {Estimate.of(run.scores):.1f} m, {run.ended_early.mean():.0%} end early"
            )
        counted = runs[scripts:] or runs[:1]
        endings, visits = np.sum([(run.endings, run.visits) for run in counted], axis=0)
        paces = [fairness(biome, cases) for biome in pool]
        rows = [(biome.name, [index]) for index, biome in enumerate(pool)]
        rows = [*(rows if half == "open" or reveal_closed else []), ("All", list(range(len(pool))))]
        print(f"{'':<18}{'visits ending':<15}{'the search crosses':<24}a script crosses")
        for name, members in rows:
            by_search, by_script = map(
                np.concatenate, zip(*(paces[i] for i in members), strict=True)
            )
            ending = endings[members].sum() / max(visits[members].sum(), 1)
            print(f"{name:<18}{ending:<15.0%}{_crossings(by_search):<24}{_crossings(by_script)}")
        worst = np.min([[(pace > 0).mean() for pace in pair] for pair in paces], axis=0)
        print(
            f"In its worst biome, the search crosses {worst[0]:.0%} and a script {worst[1]:.0%}\n"
        )


if __name__ == "__main__":
    with clear_errors():
        tyro.cli(main)
