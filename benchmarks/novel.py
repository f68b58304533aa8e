"""Measures how hard a split's hazards are, and how fair.

Hard: each driver's score, early endings and zones crossed. Fair: whether a script that has only the
sensors crosses a zone at a useful pace, and on request the beam search, which knows the future.
"""

# ruff: noqa: E402
from rover.system.machine import usable_cores, use_one_thread_per_task

use_one_thread_per_task()

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tyro
from numpy.typing import NDArray

from benchmarks.ceiling import STRIDE, Moment, search
from benchmarks.drivers import scripted
from rover import rules, weights
from rover.rules import MACROS, Control
from rover.sim.biome import Biome
from rover.sim.biomes.splits import pool_of, zones_crossed
from rover.sim.core import EmbeddedSimulator, Pools, compile_kernels
from rover.sim.drivers import GAS, Actions, Geared, Observations
from rover.sim.physics.kernel import Table
from rover.sim.physics.power import CAPACITY
from rover.sim.physics.sensors import Sensor
from rover.sim.physics.state import ROVER, WORLD
from rover.system.errors import clear_errors, require_between
from rover.system.processes import parallel_map
from rover.trials import scoring, worlds
from rover.trials.runner import TrialRunner
from rover.trials.scoring import BATCH, Driver, PolicyDriver, decisions
from rover.trials.simulator import Spec
from rover.trials.statistics import Estimate

Numbers = NDArray[np.float64]
DECISION = rules.TICKS_PER_DECISION / rules.TICKS_PER_SECOND  # s
USEFUL_PACE = 1.0  # m/s; a slower crossing does not count
MOST_BEHIND = 6.0  # m; a script that falls further behind that pace is given up
UNAWARE = 8  # decisions into a zone, for which the `best` script still drives
BRANCHES = 128
SPEED_LIMITS = (np.inf, 3.5, 2.5, 1.5)  # m/s; a search that fails tries again under the next
COAST, BRAKE, REVERSE, HEATER, PANEL, LIDAR = map(
    MACROS.index,
    (0, Control.BRAKE, Control.GAS | Control.REVERSE, Control.HEATER, Control.PANEL, Control.LIDAR),
)
UNLISTED = ("screen", "novel", "novel-closed")  # a list of their biomes would give hazards away
TWO_GEARS = Geared(2, 0.33, 0.1, 4.0, True)  # what caution alone is worth
ENTRIES = 32  # to tune a biome's script on, and as many again to judge it on
ROUNDS, SCRIPTS, PARENTS, TRIES, MUTATION = 5, 64, 5, 3, 0.2
ENOUGH = 0.85  # tuning stops at a script that crosses this share
# A script takes one value from each row. Repeats make a value likelier.
HABITS = {
    "top_gear": (1, 2, 2, 3, 4, 6),
    "cruise": (1.4, 1.8, 2.3, 2.8, 3.5, 4.5, np.inf, np.inf),  # m/s; coasts above, then brakes
    "drive_mode": (0, 1, 2, 2, 2),
    "lean": (-1, -0.1, 0, 0, 0, 0.1, 1),  # the pitch that it tilts toward
    "lean_limit": (0.05, 0.1, 0.25, np.inf),
    "warm_to": (-99, -99, 20, 90),  # °C
    "drive_for": (0.5, 1, 2, 4, 999, 999, 999, 999),  # s, and then it rests
    "rest_for": (0.3, 0.6, 1.2, 2.4, 4),  # s
    "rests_by": (COAST, COAST, COAST, BRAKE, BRAKE, BRAKE, REVERSE, REVERSE, HEATER, PANEL),
    "scans": (0, 0, 0, 1),
    # It also rests when one of these is exceeded.
    "alarming_drain": (1, 2, 4, *[np.inf] * 4),  # battery per second
    "alarming_pitch_rate": (0.6, 1.2, *[np.inf] * 4),
    "alarming_pitch": (0.15, 0.3, *[np.inf] * 6),
    "alarming_slowing": (1.5, 3, *[np.inf] * 6),  # m/s²
    "alarming_heat": (70, 100, *[np.inf] * 6),  # °C
}


@dataclass(frozen=True)
class Played:
    scores: Numbers
    ended_early: NDArray[np.bool_]
    crossed: float  # the share of hazard zones

    def __str__(self) -> str:
        return (
            f"{Estimate.of(self.scores):.1f} m, {self.ended_early.mean():.1%} end early, "
            f"{self.crossed:.1%} of hazard zones crossed"
        )


def play(
    new_driver: Callable[[], Driver], pool: Sequence[Biome], chosen: Sequence[int], cores: int = 1
) -> Played:
    def read(runner: Any) -> Numbers:
        zones = runner.simulator.worlds["zones"]
        return np.vstack((runner.scores, zones["failures"].sum(axis=1), *zones_crossed(zones)))

    scores, failures, crossed, entered = scoring.play(
        new_driver,
        lambda slots: EmbeddedSimulator(slots, Pools(pool)),
        chosen,
        cores=cores,
        read=read,
    )
    return Played(scores, failures > 0, crossed.sum() / max(entered.sum(), 1))


def find_entries(biome: Biome, count: int) -> list[Moment]:
    """Where the `best` script stands about a second after it first enters a zone of `biome`."""
    simulator = EmbeddedSimulator(2 * count + 16, Pools([biome]))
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
        self.memory = np.zeros((len(habits), 3))  # the last battery and speed; s since a rest

    def __call__(self, obs: Observations) -> Actions:
        habit = dict(zip(HABITS, self.habits.T, strict=True))
        battery, speed, driven = self.memory.T
        # `Geared` wants both wheels, a level nose and 60 °C, so it is shown the errors from ours.
        shown = obs.copy()
        shown[:, Sensor.DRIVE_MODE] = 2 * obs[:, Sensor.DRIVE_MODE] == habit["drive_mode"]
        shown[:, Sensor.PITCH] -= habit["lean"]
        shown[:, Sensor.TEMPERATURE] += (60 - habit["warm_to"]) / 120
        geared = replace(TWO_GEARS, top_gear=habit["top_gear"], lean_limit=habit["lean_limit"])
        actions = geared(shown)

        readings = {
            "drain": (battery - CAPACITY * obs[:, Sensor.BATTERY]) / DECISION,
            "pitch_rate": 10 * np.abs(obs[:, Sensor.PITCH_RATE]),
            "pitch": np.abs(obs[:, Sensor.PITCH]),
            "slowing": (speed - 20 * obs[:, Sensor.VX]) / DECISION,
            "heat": 120 * obs[:, Sensor.TEMPERATURE],
        }
        battery[:], speed[:] = CAPACITY * obs[:, Sensor.BATTERY], 20 * obs[:, Sensor.VX]
        alarmed = np.any([now > habit[f"alarming_{name}"] for name, now in readings.items()], 0)
        # It drives for a moment between rests, which would otherwise raise their own alarms.
        begins = (driven >= habit["drive_for"]) | (alarmed & (driven > DECISION))
        driven[:] = np.where(begins, -habit["rest_for"], driven + DECISION)
        rests, rest = driven < 0, habit["rests_by"].astype(int)
        excess = speed - habit["cruise"]
        conditions, choices = zip(
            (rests & (rest == PANEL), np.where(begins, PANEL, COAST)),  # `Geared` stows it
            (np.take(MACROS, actions) & Control.GAS == 0, actions),
            ((habit["scans"] > 0) & (obs[:, Sensor.SCAN_COOLDOWN] == 0), LIDAR),
            (excess > 0.6, BRAKE),
            (rests, rest),
            (excess > 0, COAST),
            strict=True,
        )
        return np.select(conditions, choices, actions)


def cross(habits: Numbers, entries: Sequence[Moment]) -> tuple[Numbers, Numbers]:
    """Each script from its entry: the share of the way that it gets, and its pace if all of it."""
    rovers = np.frombuffer(b"".join(entry.rover.tobytes() for entry in entries), ROVER)
    grounds = np.frombuffer(b"".join(entry.world.tobytes() for entry in entries), WORLD)
    start, way = rovers["x"].copy(), np.array([metres_left(entry) for entry in entries])
    shares, paces = np.zeros((2, len(entries)))
    live, scripts, seconds = np.arange(len(entries)), Scripts(habits), 0.0
    obs = None
    while len(live):  # those that are done leave the batch
        simulator = EmbeddedSimulator(len(live), Pools(entries[0].pool))
        runner, going = TrialRunner(simulator), np.ones(len(live), bool)
        simulator.rovers[:], simulator.worlds[:] = rovers, grounds
        while going.mean() > 0.6:
            outcome = runner.step(np.full(len(live), GAS) if obs is None else scripts(obs))
            obs, seconds = runner.obs, seconds + DECISION
            allowed = np.minimum(way[live], outcome.x - start[live] + MOST_BEHIND)
            going &= ~runner.attempt_start & (seconds * USEFUL_PACE <= allowed)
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

    def ranked(habits: Numbers, tries: int) -> tuple[Numbers, float]:
        chosen = [entries[index] for index in random.permutation(len(entries))[:tries]]
        results = cross(habits.repeat(len(chosen), axis=0), chosen * len(habits))
        shares, paces = np.reshape(results, (2, len(habits), -1))
        order = np.argsort(-(shares + (paces > 0) + 0.03 * paces).mean(axis=1))
        return habits[order[:PARENTS]], (paces[order[0]] > 0).mean()

    parents, children = np.empty((0, len(HABITS))), np.vstack((any_habits(), any_habits()))
    for _ in range(ROUNDS):
        parents, crossed = ranked(
            np.vstack((parents[:2], ranked(children, TRIES)[0])), len(entries)
        )
        if crossed >= ENOUGH:
            break
        children = np.resize(parents, (SCRIPTS, len(HABITS)))
        children = np.where(random.random(children.shape) < MUTATION, any_habits(), children)
    return parents[0]


def fairness(biome: Biome, cases: int = 0) -> tuple[Numbers, Numbers]:
    """The paces of the search, and of a script tuned on other entries. 0 is a failure."""
    entries = find_entries(biome, 2 * ENTRIES)
    judged = entries[ENTRIES:]
    habits = np.tile(tune(entries[:ENTRIES]), (len(judged), 1))
    return np.array([searched_pace(entry) for entry in judged[:cases]]), cross(habits, judged)[1]


def _crossings(by_search: Numbers, by_script: Numbers) -> str:
    return ", ".join(
        f"{driver} crosses {np.count_nonzero(paces)} of {len(paces)}"
        + (f" at {paces[paces > 0].mean():.1f} m/s" if paces.any() else "")
        for driver, paces in (("a script", by_script), ("the search", by_search))
        if len(paces)
    )


def check_fairness(
    pool: Sequence[Biome] | str, cores: int = 1, cases: int = 0, listed: bool = False
) -> Numbers:
    """Print the total for some biomes or a split. Returns the share that each one's script crosses.

    The search tries `cases` zones of each biome. With `listed`, each biome gets a line.
    """
    biomes = pool_of(pool) if isinstance(pool, str) else pool
    compile_kernels()  # once, and not in each process
    paces = list(parallel_map(partial(fairness, cases=cases), biomes, cores))
    if listed:
        for biome, pair in zip(biomes, paces, strict=True):
            print(f"{biome.name}: {_crossings(*pair)}")
    shares = np.array([(by_script > 0).mean() for _, by_script in paces])
    print(f"All {len(biomes)} biomes: {_crossings(*map(np.concatenate, zip(*paces, strict=True)))}")
    print(f"A script crosses most zones of {(shares > 0.5).sum()}, and at worst {shares.min():.0%}")
    return shares


def main(
    policies: tyro.conf.Positional[tuple[Path, ...]] = (),
    splits: tuple[str, ...] = (),
    halves: tuple[Literal["open", "closed"], ...] = ("open", "closed"),
    trials: int = 512,
    scripts: bool = True,
    cases: int = 0,
    cores: int | None = None,
    reveal_closed: bool = False,
) -> None:
    """Play TRIALS of each of SPLITS, or else of the HALVES of `novel`, with each of POLICIES.

    With SCRIPTS, two scripts play too, one is tuned for each biome, and the search tries CASES
    zones of each. `screen` and the closed half are reported only in total, unless REVEAL_CLOSED.
    """
    cores = usable_cores() if cores is None else cores
    require_between("trials", trials, 1, 16 * BATCH)
    require_between("cases", cases, 0, ENTRIES)
    require_between("cores", cores, 1)
    pools = {split: pool_of(split) for split in splits or [f"novel-{half}" for half in halves]}
    drivers: dict[str, Callable[[], Driver]] = {}
    if scripts:
        drivers["best"] = partial(scripted, "best")
        drivers["best, in two gears"] = lambda: lambda runner: TWO_GEARS(runner.obs)
    for path in policies:
        drivers[str(path)] = partial(PolicyDriver, weights.load(path, Spec()))
    compile_kernels()
    for split, pool in pools.items():
        print(f"embedded simulator, {split} split, {trials} trials")
        for name, new_driver in drivers.items():
            played = play(new_driver, pool, worlds.draw(worlds.REPORT, 0, trials), cores)
            print(f"{name}: {played}", flush=True)
        if scripts:
            check_fairness(pool, cores, cases, listed=reveal_closed or split not in UNLISTED)


if __name__ == "__main__":
    with clear_errors():
        tyro.cli(main)
