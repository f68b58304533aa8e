"""Decides whether a candidate deserves to replace the exported policy."""

import time
from collections.abc import Callable

import numpy as np

from rover import worlds
from rover.scoring import PolicyDriver, play
from rover.simulator import Simulator
from rover.training.team import Team
from rover.weights import Policy


class Selector:
    """Compares argmax scores on common worlds, which training and reports never use.

    Every worker plays its own share of the worlds, in float32 on the CPU, as the scorer would.
    """

    def __init__(
        self,
        best: Policy,
        open_simulator: Callable[[int], Simulator],
        team: Team,
        threads: int,
        seed: int,
        beat: Callable[[], None],
    ) -> None:
        self.best = best
        self.seconds = 0.0  # how long the latest scoring of one policy took
        self._open, self._team, self._threads, self._seed = open_simulator, team, threads, seed
        self._beat = beat
        self._best_scores: dict[int, float] = {}  # by the number of trials

    def challenge(self, candidate: Policy, trials_per_core: int) -> tuple[float, float]:
        """Make `candidate` the best if it scores higher. Returns its score and the old best's."""
        if trials_per_core not in self._best_scores:
            self._best_scores[trials_per_core] = self._score(self.best, trials_per_core)
        score, to_beat = self._score(candidate, trials_per_core), self._best_scores[trials_per_core]
        if score > to_beat:
            self.best, self._best_scores = candidate, {trials_per_core: score}
        return score, to_beat

    def _score(self, policy: Policy, trials_per_core: int) -> float:
        start = time.monotonic()
        share = worlds.draw(
            worlds.SELECTION, (self._seed, self._team.rank), trials_per_core * self._threads
        )
        scores = play(
            lambda: PolicyDriver(policy),
            self._open,
            share,
            threads=self._threads,
            on_decision=lambda _: self._beat(),
        )
        score = float(np.mean(self._team.gather(scores.mean())))
        self.seconds = time.monotonic() - start
        return score
