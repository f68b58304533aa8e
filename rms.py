"""The running normaliser of the sensors."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rover import rules

# Well above the rules' limit, which float32(1e-8) itself falls short of. `var` always holds the
# floored value, so training sees exactly what is exported.
VARIANCE_FLOOR = 1e-6


class RunningMeanStd:
    """Mean and variance of each sensor, in float64."""

    def __init__(self, size: int) -> None:
        self.mean: NDArray[np.float64] = np.zeros(size)
        self.var: NDArray[np.float64] = np.ones(size)
        self.count = 0.0

    def update(self, batch: ArrayLike) -> None:
        """Take in observations [n, size]. Rows that are not finite are left out."""
        rows = np.asarray(batch, dtype=np.float64)
        rows = rows[np.isfinite(rows).all(axis=1)]
        if len(rows):
            self.merge(rows.mean(axis=0), rows.var(axis=0), len(rows))

    def merge(self, mean: NDArray[np.float64], var: NDArray[np.float64], count: float) -> None:
        """Take in another sample's statistics. No term is negative, so nothing cancels."""
        if count == 0:
            return
        share, shift = count / (self.count + count), mean - self.mean
        pooled = (1 - share) * self.var + share * var + share * (1 - share) * shift**2
        self.mean = self.mean + share * shift
        self.var = np.maximum(pooled, VARIANCE_FLOOR)
        self.count += count

    @property
    def spread(self) -> NDArray[np.float32]:
        return np.sqrt(self.var.astype(np.float32) + np.float32(rules.VARIANCE_EPSILON))

    def normalize(self, obs: ArrayLike) -> NDArray[np.float32]:
        """What the network sees, computed in float32 as the scorer does."""
        scaled: NDArray[np.float32] = np.subtract(obs, self.mean, dtype=np.float32)
        scaled /= self.spread
        return np.clip(scaled, -rules.SENSOR_CLIP, rules.SENSOR_CLIP, out=scaled)

    def state_dict(self) -> dict[str, Any]:
        return {"mean": self.mean.copy(), "var": self.var.copy(), "count": self.count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.mean = np.array(state["mean"], dtype=np.float64)
        self.var = np.array(state["var"], dtype=np.float64)
        self.count = float(state["count"])
