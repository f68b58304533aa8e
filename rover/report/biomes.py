"""Which biomes lose the metres, and how the rover drove before its endings there."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, pairwise

import numpy as np

from rover import rules
from rover.report.trace import DECISION_SECONDS, HABITS, Failure, Trial, Zone
from rover.sim.physics.tick import STUCK_TICKS
from rover.trials.simulator import Floats

WINDOW = round(3 / DECISION_SECONDS)  # decisions before an ending
STANDING = STUCK_TICKS // rules.TICKS_PER_DECISION
FEWEST = 3  # endings, and crossings, from which to advise


@dataclass(frozen=True)
class Attempt:
    trial: Trial
    reach: Floats  # the farthest X so far, after each decision
    habits: Floats
    failure: Failure | None

    def before(self, decision: int) -> Floats:
        """The mean of each habit over the `WINDOW` before a decision."""
        stop = max(decision, 1)
        return self.habits[max(stop - WINDOW, 0) : stop].mean(0, np.float32)


@dataclass(frozen=True)
class Contrast:
    """The endings of one cause in a biome, against crossings of it at the same places."""

    cause: str
    count: int
    rows: dict[str, Floats]
    advice: list[str] | None  # the largest difference first; None from too few attempts
    example: Attempt


@dataclass
class BiomeTotals:
    seconds: float = 0.0
    metres: float = 0.0
    lost_to_endings: float = 0.0
    lost_to_slowness: float = 0.0
    endings: dict[str, list[Attempt]] = field(default_factory=lambda: defaultdict(list))
    crossings: list[tuple[Attempt, Zone]] = field(default_factory=list)

    @property
    def lost(self) -> float:
        return self.lost_to_endings + self.lost_to_slowness

    def contrasts(self) -> Iterator[Contrast]:
        """The commonest cause first."""
        for cause, attempts in sorted(self.endings.items(), key=lambda item: -len(item[1])):
            last = np.array([one.before(len(one.reach) - 1) for one in attempts])
            failed, rows, advice = last, {"before the ending": last.mean(0)}, None
            if cause == "stuck":  # which is declared long after what brought it about
                failed = np.array([one.before(len(one.reach) - STANDING) for one in attempts])
                rows["before it halted"] = failed.mean(0)
            if self.crossings:
                passed = np.array(list(map(_at_the_same_place, attempts, cycle(self.crossings))))
                rows["got through"] = passed.mean(0)
                if (count := min(len(attempts), len(self.crossings))) >= FEWEST:
                    advice = _advice(passed - failed, count)
            yield Contrast(cause, len(attempts), rows, advice, attempts[0])


def _at_the_same_place(failed: Attempt, crossing: tuple[Attempt, Zone]) -> Floats:
    assert failed.failure and failed.failure.zone
    (passed, zone), depth = crossing, failed.reach[-1] - failed.failure.zone.start
    return passed.before(int(passed.reach.searchsorted(min(zone.start + depth, zone.end))))


def _advice(differences: Floats, count: int) -> list[str]:
    """The habits that differ by enough to matter, and by two standard errors of `count` pairs."""
    found = []
    for (name, (_, notable)), column in zip(HABITS.items(), differences.T, strict=True):
        if abs(gap := column.mean()) > max(notable, 2 * column.std(ddof=1) / count**0.5):
            found.append((abs(gap) / notable, f"{'more' if gap > 0 else 'less'} {name}"))
    return [text for _, text in sorted(found, reverse=True)]


def _attempts(trial: Trial) -> list[Attempt]:
    edges = [0, *(round(one.seconds / DECISION_SECONDS) for one in trial.failures), len(trial.x)]
    return [
        Attempt(trial, np.maximum.accumulate(trial.x[start:stop]), trial.habits[start:stop], ending)
        for (start, stop), ending in zip(pairwise(edges), [*trial.failures, None], strict=True)
        if start < stop
    ]


def _blamed(attempt: Attempt) -> Attempt:
    """A flat battery is the fault of the zone that took the most of it: the attempt until then."""
    failure, course = attempt.failure, attempt.trial.course
    if not (failure and failure.cause == "empty battery" and len(attempt.reach) > 2):
        return attempt
    spent = -np.diff(attempt.habits[:-1, list(HABITS).index("battery")])
    indices = course.zone_indices(attempt.reach[1:-1])
    worst = np.bincount(indices, spent).argmax()
    stop = np.flatnonzero(indices == worst).max(initial=0) + 3
    failure = replace(failure, zone=course.zones[worst])
    return Attempt(attempt.trial, attempt.reach[:stop], attempt.habits[:stop], failure)


def by_biome(trials: Sequence[Trial]) -> dict[str, BiomeTotals]:
    """Totals over all trials, most metres lost first. Empty on the contest's simulator.

    Only a trial's best attempt scores. An earlier one's metres are lost to its ending, and a later
    one's to the ending that made it start again. Slowness is counted from the anchors' mean speed.
    """
    totals: dict[str, BiomeTotals] = defaultdict(BiomeTotals)
    anchors = set()
    for trial in (trial for trial in trials if trial.course.zones):
        zones, indices = trial.course.zones, trial.course.zone_indices(trial.x)
        anchors |= {zone.biome for zone in zones[::3]}
        counts, metres = np.bincount(indices).tolist(), np.bincount(indices, trial.progress)
        for zone, count, driven in zip(zones, counts, metres.tolist(), strict=False):
            totals[zone.biome].seconds += count * DECISION_SECONDS
            totals[zone.biome].metres += driven
        attempts = _attempts(trial)
        unscored = [float(attempt.reach[-1]) - rules.START_X for attempt in attempts]
        unscored.remove(max(unscored))
        for attempt, wasted in zip(attempts, [*unscored, 0.0], strict=True):
            failure = (blamed := _blamed(attempt)).failure
            fatal = failure and failure.zone
            if failure and fatal:
                totals[fatal.biome].lost_to_endings += wasted
                totals[fatal.biome].endings[failure.cause].append(blamed)
            for zone in zones:
                if zone.end <= attempt.reach[-1] and zone != fatal:
                    totals[zone.biome].crossings.append((attempt, zone))
    plain = [biome for name, biome in totals.items() if name in anchors]
    pace = sum(one.metres for one in plain) / (sum(one.seconds for one in plain) or 1.0)
    for biome in totals.values():
        biome.lost_to_slowness = max(0.0, pace * biome.seconds - biome.metres)
    visited = [item for item in totals.items() if item[1].seconds]
    return dict(sorted(visited, key=lambda item: -item[1].lost))
