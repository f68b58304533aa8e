"""Plays a driver on a list of worlds, as the leaderboard does."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from rover.processes import spread
from rover.simulator import Simulator
from rover.trials import Actions, Outcome, TrialRunner
from rover.weights import Policy

Driver = Callable[[TrialRunner], Actions]
BATCH = 256  # slots per core, which bounds the memory of any number of trials
SMALLEST_SHARE = 16  # fewer trials are not worth a process
STARTER_BATCH = 64


class PolicyDriver:
    """Plays one batch of trials by argmax, in float32. With `forgetful`, a respawn wipes memory."""

    def __init__(self, policy: Policy, forgetful: bool = False) -> None:
        self._policy, self._forgetful = policy, forgetful
        self._memory = policy.agent.initial(1)

    @torch.inference_mode()
    def __call__(self, runner: TrialRunner) -> Actions:
        inputs = (
            self._policy.normaliser.normalize(runner.obs),
            runner.previous_action,
            runner.previous_reward,
            runner.attempt_start,
            runner.elapsed,
            runner.attempt_start if self._forgetful else runner.trial_start,
        )
        memory = self._memory.expand(runner.slots, -1)
        obs, action, reward, attempt_start, elapsed, wipe = map(torch.from_numpy, inputs)
        logits, _, self._memory = self._policy.agent.step(
            obs, action, reward, attempt_start, elapsed, wipe, memory
        )
        actions: Actions = logits.numpy().argmax(axis=1)
        return actions


def decisions(
    runner: TrialRunner, driver: Driver, worlds: Sequence[int], cut_holds: bool = False
) -> Iterator[Outcome]:
    """Play one world in each slot to the end of the clock, yielding after every decision."""
    for slot, world in enumerate(worlds):
        runner.start_trial(slot, world)
    while not runner.trial_over.all():
        yield runner.step(driver(runner), cut_holds)


def play(
    new_driver: Callable[[], Driver],
    open_simulator: Callable[[int], Simulator],
    worlds: Sequence[int],
    *,
    cores: int = 1,
    batch: int = BATCH,
    cut_holds: bool = False,
    on_decision: Callable[[], object] = lambda: None,
    on_batch: Callable[[int], object] = lambda trials: None,
) -> NDArray[np.float64]:
    """The score of each world. With `cut_holds`, batches are the starter's 64."""
    cores = min(cores, math.ceil(len(worlds) / SMALLEST_SHARE))
    rounds = math.ceil(len(worlds) / (cores * batch))
    size = STARTER_BATCH if cut_holds else math.ceil(len(worlds) / (cores * rounds))

    def play_batch(start: int) -> NDArray[np.float32]:
        share = worlds[start : start + size]
        runner = TrialRunner(open_simulator(len(share)))
        for _ in decisions(runner, new_driver(), share, cut_holds):
            on_decision()
        return runner.scores

    scores = []
    for batch_scores in spread(play_batch, range(0, len(worlds), size), cores):
        scores.append(batch_scores)
        on_batch(len(batch_scores))
    return np.concatenate(scores, dtype=np.float64)


@dataclass(frozen=True)
class Estimate:
    """A mean and its standard error, which is unknown for a single sample."""

    mean: float
    error: float | None
    count: int

    @classmethod
    def of(cls, samples: ArrayLike) -> "Estimate":
        values = np.asarray(samples, np.float64)
        error = float(values.std(ddof=1) / math.sqrt(values.size)) if values.size > 1 else None
        return cls(float(values.mean()), error, values.size)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% confidence interval."""
        if self.error is None:
            return None
        # Student's t, exact where its expansion in the degrees of freedom is poor.
        freedom = self.count - 1
        expansion = 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3
        reach = self.error * {1: 12.706, 2: 4.303}.get(freedom, expansion)
        return self.mean - reach, self.mean + reach

    def __format__(self, spec: str) -> str:
        spread = "" if self.error is None else f" ± {self.error:{spec.lstrip('+')}}"
        return f"{self.mean:{spec}}{spread}"
