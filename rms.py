"""The running normaliser of the sensors. Training and scoring both go through it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from rover import rules

# Well above the rules' limit, which float32(1e-8) itself falls short of. `var` always holds the
# limited value, so training sees exactly what is exported.
VARIANCE_FLOOR = 1e-6
OUTLIER = 100.0  # standard deviations


class RunningMeanStd:
    """Mean and variance of each sensor, in float64."""

    def __init__(self, size: int) -> None:
        self.mean: NDArray[np.float64] = np.zeros(size)
        self.var: NDArray[np.float64] = np.ones(size)
        self.count = 0.0
        self._on_gpu: Tensor | None = None  # a copy of the two, which CUDA graphs keep reading

    def update(self, batch: ArrayLike) -> None:
        """Take in observations [n, size]. Whatever they hold, the statistics stay exportable."""
        rows = self._limited(np.asarray(batch, dtype=np.float64))
        # No term of the pooled variance is negative, so nothing cancels.
        share, shift = len(rows) / (self.count + len(rows)), rows.mean(axis=0) - self.mean
        pooled = (1 - share) * self.var + share * rows.var(axis=0) + share * (1 - share) * shift**2
        self.mean = self.mean + share * shift
        self.var = pooled.clip(VARIANCE_FLOOR, rules.MAX_MAGNITUDE)
        self.count += len(rows)
        self._refresh()

    def _limited(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        """NaN counts as the usual value, and a spike as no more than an outlier."""
        rows = rows.clip(-rules.MAX_MAGNITUDE, rules.MAX_MAGNITUDE)
        usual = self.mean if self.count else np.ma.median(np.ma.masked_invalid(rows), 0).filled(0)
        reach = np.maximum(OUTLIER * np.sqrt(self.var), 1.0)  # a flag may always be raised
        return np.where(np.isnan(rows), usual, rows).clip(usual - reach, usual + reach)

    def normalize(self, obs: Tensor | ArrayLike) -> Tensor:
        """What the network sees, in float32 as the scorer computes it. NaN reads as the mean."""
        obs = torch.as_tensor(obs, dtype=torch.float32)
        if obs.is_cuda and self._on_gpu is None:
            self._on_gpu = self._statistics().to(obs.device)
        mean, var = self._on_gpu if obs.is_cuda and self._on_gpu is not None else self._statistics()
        scaled = (obs - mean).div_((var + rules.VARIANCE_EPSILON).sqrt())
        return scaled.clamp_(-rules.SENSOR_CLIP, rules.SENSOR_CLIP).nan_to_num_()

    def _statistics(self) -> Tensor:
        return torch.from_numpy(np.array((self.mean, self.var), np.float32))

    def _refresh(self) -> None:
        if self._on_gpu is not None:
            self._on_gpu.copy_(self._statistics())

    def state_dict(self) -> dict[str, Any]:
        return {"mean": self.mean.copy(), "var": self.var.copy(), "count": np.array(self.count)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.mean = np.asarray(state["mean"]).astype(np.float64)
        self.var = np.asarray(state["var"]).astype(np.float64)
        self.count = float(state["count"])
        self._refresh()
