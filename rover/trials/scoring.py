"""Plays a driver on a list of worlds, as the leaderboard does."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rover.system.graphs import graphed
from rover.system.processes import parallel_map
from rover.trials.runner import Outcome, TrialRunner
from rover.trials.simulator import Integers, Simulator
from rover.weights import Policy

Driver = Callable[[TrialRunner], Integers]
BATCH = 256  # slots per core, which bounds the memory of any number of trials
GPU_BATCH = 32768
SMALLEST_SHARE = 16  # fewer trials are not worth a process
STARTER_BATCH = 64


class PolicyDriver:
    """Plays one batch of trials, or its `rows`, by argmax in float32.

    With `forgetful`, a respawn wipes memory. `logits` and `values` are the latest decision's.
    """

    def __init__(self, policy: Policy, forgetful: bool = False, rows: slice = slice(None)) -> None:
        self._policy, self._forgetful, self._rows = policy, forgetful, rows
        self._memory: Tensor | None = None

    @torch.inference_mode()
    def __call__(self, runner: TrialRunner) -> Integers:
        forget = runner.attempt_start if self._forgetful else runner.trial_start
        obs, *rest = (torch.as_tensor(array[self._rows]) for array in (*runner.inputs, forget))
        if self._memory is None:
            self._agent = copy.deepcopy(self._policy.agent).to(obs.device)
            self._memory = self._agent.initial(len(obs), obs.device)
        arguments = (self._policy.rms.normalize(obs), *rest, self._memory)
        self.logits, self.values, self._memory[:] = self._agent.step(*arguments)
        return runner.array((self.logits if obs.is_cuda else self.logits.numpy()).argmax(1))


def decisions(
    runner: TrialRunner,
    driver: Driver,
    worlds: Sequence[int],
    cut_holds: bool = False,
    graphs: bool = True,
) -> Iterator[Outcome]:
    """Play one world in each slot to the end of the clock, yielding after every decision."""
    runner.start_trials(worlds)
    decide = graphed(
        lambda: runner.step(driver(runner), cut_holds), runner.device if graphs else "cpu"
    )
    while not runner.trial_over.all():
        yield decide()


def play(
    new_driver: Callable[[], Driver],
    open_simulator: Callable[[int], Simulator],
    worlds: Sequence[int],
    *,
    cores: int = 1,
    size: int | None = None,
    cut_holds: bool = False,
    graphs: bool = True,
    read: Callable[[TrialRunner], Any] = lambda runner: runner.numpy(runner.scores),
    watch: Callable[..., Iterable[Any]] = lambda batches, total: batches,
    has_time: Callable[[], bool] = lambda: True,
) -> NDArray[np.float64]:
    """The score of each world, or what else is `read` after a batch, with slots on the last axis.

    Batches have `size` slots, or with `cut_holds` the starter's 64. Without time, the trials end
    where they stand, and those that have not begun score 0.
    """
    cores = min(cores, math.ceil(len(worlds) / SMALLEST_SHARE))
    rounds = math.ceil(len(worlds) / (cores * BATCH))
    size = STARTER_BATCH if cut_holds else size or math.ceil(len(worlds) / (cores * rounds))

    def play_batch(start: int) -> Any:
        share = worlds[start : start + size]
        if not has_time():
            return np.zeros(len(share))
        runner = TrialRunner(open_simulator(len(share)))
        for _ in decisions(runner, new_driver(), share, cut_holds, graphs):
            if not has_time():  # not in the driver, whose Python a graph does not run
                break
        return read(runner)

    starts = range(0, len(worlds), size)
    batches = watch(parallel_map(play_batch, starts, cores), total=len(starts))
    return np.hstack(list(batches), dtype=np.float64)
