"""Where the time goes and the attempts end, biome by biome."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rover.report.trace import DECISION_SECONDS, Trial


@dataclass
class BiomeTotals:
    seconds: float = 0.0
    metres: float = 0.0
    endings: Counter[str] = field(default_factory=Counter)


def by_biome(trials: Sequence[Trial]) -> dict[str, BiomeTotals]:
    """Totals over all trials, most time first. Empty on the contest's simulator."""
    totals: dict[str, BiomeTotals] = defaultdict(BiomeTotals)
    for trial in trials:
        indices = trial.course.zone_indices(trial.x)
        counts, metres = np.bincount(indices), np.bincount(indices, trial.progress)
        for zone, count, driven in zip(trial.course.zones, counts, metres, strict=False):
            totals[zone.biome].seconds += count * DECISION_SECONDS
            totals[zone.biome].metres += driven
        for failure in trial.failures:
            if failure.biome:
                totals[failure.biome].endings[failure.cause] += 1
    visited = [item for item in totals.items() if item[1].seconds]
    return dict(sorted(visited, key=lambda item: -item[1].seconds))
