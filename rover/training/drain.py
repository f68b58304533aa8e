"""Shows the network how fast the battery drains, which is the only warning that many hazards give.

A tick's reward is its metres less a hundredth of its cost, and both it and the speed are sensors.
So the drain is a difference of the two, but one hundreds of times smaller than either, which
training does not find. We put it into a sensor that is always 0. Since it is linear, `fold` can
move its weights onto the two, and the file is a plain network that needs none of this.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rover import rules
from rover.policy_format import Arrays

SPEED, SPARE, REWARD = SENSORS = (2, 7, 123)  # in edition 12
_PER_METRE = 1 / rules.REWARD_PER_COST
PER_SPEED, PER_REWARD = 20 * _PER_METRE, -100 * rules.TICKS_PER_SECOND * _PER_METRE
USUAL = 0.3  # battery per second
MOST = 100.0  # a bounce of the hull moves the rover without speed, and reads as more


@dataclass(frozen=True)
class View:
    """How the sensors that training sees differ from those that the rules give."""

    hidden: tuple[int, ...]  # these read as 0
    shows_drain: bool

    def exportable(self, arrays: Arrays) -> Arrays:
        """Weights that were trained on this view, for the rules' sensors."""
        arrays = fold(arrays) if self.shows_drain else arrays
        arrays["encoder.0.weight"][:, list(self.hidden)] = 0.0
        return arrays

    def trainable(self, arrays: Arrays) -> Arrays:
        return unfold(arrays) if self.shows_drain else arrays


def read(obs: Any) -> Any:
    """Battery per second, from raw sensors [n, obs_dim]."""
    return PER_SPEED * obs[:, SPEED] + PER_REWARD * obs[:, REWARD]


def show(sensors: Tensor, obs: Tensor) -> None:
    """Write it into the normalised `sensors`."""
    sensors[:, SPARE] = (read(obs) - USUAL).clip(-MOST, MOST).nan_to_num()


def fold(arrays: Arrays) -> Arrays:
    """The same policy for a runner that does not `show` the drain."""
    return _move(arrays, arrays["encoder.0.weight"][:, SPARE], 1)


def unfold(arrays: Arrays) -> Arrays:
    """Any policy, for a runner that does. Its weights are then small enough for bfloat16."""
    weights = arrays["encoder.0.weight"][:, REWARD] / _in_normalised(arrays)[1]
    unfolded = _move(arrays, weights, -1)
    unfolded["encoder.0.weight"][:, SPARE] = weights
    return unfolded


def _in_normalised(arrays: Arrays) -> tuple[float, float, float]:
    """What `show` writes, as factors on the normalised speed and reward, and a constant."""
    mean, var = (arrays[name].astype("f4").astype(float) for name in ("rms.mean", "rms.var"))
    std = np.sqrt(var + rules.VARIANCE_EPSILON)
    return PER_SPEED * std[SPEED], PER_REWARD * std[REWARD], float(read(mean[None])[0]) - USUAL


def _move(arrays: Arrays, weights: NDArray[Any], sign: int) -> Arrays:
    on_speed, on_reward, constant = np.outer(_in_normalised(arrays), sign * weights.astype(float))
    matrix, bias = arrays["encoder.0.weight"].astype(float), arrays["encoder.0.bias"] + constant
    matrix[:, SPEED] += on_speed
    matrix[:, REWARD] += on_reward
    matrix[:, SPARE] = 0.0
    limit = rules.MAX_MAGNITUDE  # only a broken sensor's statistics can reach it
    moved = {"encoder.0.weight": matrix, "encoder.0.bias": bias}
    return arrays | {name: a.clip(-limit, limit).astype(np.float32) for name, a in moved.items()}
