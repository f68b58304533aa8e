"""Decides whether a candidate deserves to replace the exported policy."""

import time
from collections.abc import Callable

from rover.weights import Policy


class Selector:
    """Keeps the policy with the best `score(policy, trials)`, which plays common worlds."""

    def __init__(self, best: Policy, score: Callable[[Policy, int], float]) -> None:
        self.best, self._score = best, score
        self.trial_seconds = 0.0  # what one more trial has been seen to cost
        self._best_scores: dict[int, float] = {}  # by the number of trials

    def challenge(self, candidate: Policy, trials: int) -> tuple[float, float]:
        """Make `candidate` the best if it scores higher. Returns its score and the old best's."""
        if trials not in self._best_scores:
            self._best_scores[trials] = self._score(self.best, trials)
        start = time.monotonic()
        score, to_beat = self._score(candidate, trials), self._best_scores[trials]
        self.trial_seconds = (time.monotonic() - start) / trials
        if score > to_beat:
            self.best, self._best_scores = candidate, {trials: score}
        return score, to_beat
