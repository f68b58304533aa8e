"""Sets a policy against a search that can undo its moves, to show what is left to gain.

The search knows the future, so no policy can be expected to match it. It is not exhaustive, so what
it misses is evidence of a limit, and no proof.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro
from numpy.typing import NDArray

from rover import rules, weights
from rover.rules import Control
from rover.sim.biome import Biome
from rover.sim.biomes.known import TRAINING
from rover.sim.core import EmbeddedSimulator, Pools
from rover.sim.physics.kernel import Table
from rover.system.errors import clear_errors, require_between
from rover.trials import worlds
from rover.trials.runner import TrialRunner
from rover.trials.scoring import PolicyDriver, decisions
from rover.trials.simulator import Floats
from rover.trials.statistics import Estimate

SLOW_GROUND = ("Mud", "Water", "Ice", "Sand", "Bog", "Hot pool")
STRETCH, JUMP = 45, 180  # decisions that a search may take, on open ground and at a gap
LATEST_START = 600  # decisions into a trial
BRANCHES, STRIDE, FICKLENESS = 1024, 3, 0.4  # tried at once; decisions a try; chance of a new macro
# Gas with tilt is what drives, so the search tries it most.
ODDS = np.array([
    10.0 if word & Control.GAS and word & (Control.NOSE_UP | Control.NOSE_DOWN) else 3.0
    for word in rules.MACROS
])  # fmt: skip
# Branches that agree to within these are alike, and only the best of them is kept.
GRAIN = {"pitch": 0.15, "pitch_rate": 0.5, "vy": 0.5, "gear": 1, "drive_mode": 1, "running": 1}


@dataclass(frozen=True)
class Moment:
    """One rover and its world, copied out of a trial."""

    rover: Table
    world: Table
    x: Floats  # where the policy went from here, after each decision
    pool: tuple[Biome, ...] = TRAINING


def find_moments(policy: weights.Policy, trials: int) -> dict[tuple[str, str], list[Moment]]:
    """By kind and biome: well inside a zone, or a few metres before a course's first gap."""
    simulator = EmbeddedSimulator(trials)
    runner, rovers, slots = TrialRunner(simulator), simulator.rovers, np.arange(trials)
    path = np.zeros((rules.TRIAL_TICKS // rules.TICKS_PER_DECISION, trials), np.float32)
    moments: dict[tuple[str, str], dict[int, Moment]] = defaultdict(dict)
    played = decisions(runner, PolicyDriver(policy), worlds.draw(worlds.REPORT, 0, trials))
    for step, outcome in enumerate(played):
        path[step] = outcome.x
        x, zone = rovers["x"], simulator.worlds["zones"][slots, rovers["zone"]]
        to_gap = simulator.worlds["gaps"]["start"][:, 0] - x
        fresh = (runner.attempts == 1) & (step < LATEST_START)
        for kind, found in (
            ("stretch", (x > np.maximum(zone["start"], 0) + 10) & (x < zone["end"] - 40)),
            ("gap", (simulator.worlds["gap_count"] > 0) & (to_gap > 5) & (to_gap < 9)),
        ):
            for slot in np.flatnonzero(found & fresh).tolist():
                known = moments[kind, simulator.biomes[zone["biome"][slot]].name]
                if slot not in known:
                    known[slot] = Moment(
                        rovers[[slot]], simulator.worlds[[slot]], path[step:, slot]
                    )
    return {key: list(known.values()) for key, known in moments.items()}


def search(
    moment: Moment,
    length: int,
    daring: bool = False,
    branches: int = BRANCHES,
    reserves: Callable[[Table], NDArray[np.float64] | float] = lambda rovers: 0.0,
) -> Iterator[float]:
    """The furthest X of a living branch, after each stride of a beam search.

    A `daring` search keeps slow and backward branches too, since a jump may need a run-up.
    `reserves` says how many metres each branch's state is worth, apart from its X and speed.
    """
    simulator, random = EmbeddedSimulator(branches, Pools(moment.pool)), np.random.default_rng(0)
    runner, rovers = TrialRunner(simulator), simulator.rovers
    rovers[:], simulator.worlds[:] = moment.rover, moment.world
    grain = GRAIN | {"x": 0.4, "vx": 0.3} if daring else GRAIN
    kept = branches // 4 if daring else 3 * branches // 32

    def any_macros() -> NDArray[np.int64]:
        return random.choice(len(ODDS), branches, p=ODDS / ODDS.sum())

    for _ in range(length // STRIDE):
        actions, alive = any_macros(), np.ones(branches, bool)
        for _ in range(STRIDE):
            actions = np.where(random.random(branches) < FICKLENESS, any_macros(), actions)
            runner.step(actions)
            alive &= ~runner.attempt_start
        if not alive.any():
            return
        yield float(rovers["x"][alive].max())
        if daring:
            promise = 0.3 * rovers["x"] + rovers["vx"] + random.normal(0, 0.5, branches)
        else:
            promise = rovers["x"] + 0.6 * rovers["vx"]
        promise += reserves(rovers)
        ranked = np.flatnonzero(alive)[np.argsort(-promise[alive])]
        cells = np.stack([rovers[name][ranked] // size for name, size in grain.items()], axis=1)
        firsts = np.sort(np.unique(cells, axis=0, return_index=True)[1])
        parents = np.resize(ranked[firsts[:kept]], branches)
        rovers[:], simulator.worlds[:] = rovers[parents], simulator.worlds[parents]


def gain_on_stretch(moment: Moment) -> float:
    """How much further than the policy the search gets, in percent."""
    start, reached = moment.x[0], moment.x[: STRETCH + 1].max()
    return float(100 * (max(search(moment, STRETCH), default=start) - reached) / (reached - start))


def clears_gap(moment: Moment) -> tuple[bool, bool]:
    """Whether the policy does, in any attempt, and whether the search does."""
    gap = moment.world["gaps"][0, 0]
    beyond = gap["start"] + gap["width"] + 2.5
    return moment.x.max() > beyond, any(x > beyond for x in search(moment, JUMP, daring=True))


def main(policy: tyro.conf.Positional[Path], cases: int = 8, trials: int = 1024) -> None:
    """Search from up to CASES moments in each biome, found in TRIALS of the policy's trials."""
    require_between("cases", cases, 1)
    require_between("trials", trials, 1)
    moments = find_moments(weights.load(policy, EmbeddedSimulator(1).spec), trials)
    print(f"embedded simulator, train split, up to {cases} cases from {trials} trials")
    for biome in (*SLOW_GROUND, "Light", "Firm", "Crust", "Wind"):
        if chosen := moments.get(("stretch", biome), [])[:cases]:
            gain = Estimate.of([gain_on_stretch(moment) for moment in chosen])
            print(f"{biome:<9} the search drives {gain:+.1f}% further", flush=True)
    for biome in (*SLOW_GROUND, "Firm"):
        if chosen := moments.get(("gap", biome), [])[:cases]:
            by_policy, by_search = np.sum([clears_gap(moment) for moment in chosen], axis=0)
            print(
                f"{biome:<9} of {len(chosen)} first gaps, the policy clears {by_policy} "
                f"and the search {by_search}",
                flush=True,
            )


if __name__ == "__main__":
    with clear_errors():
        tyro.cli(main)
