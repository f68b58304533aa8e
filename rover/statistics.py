"""Means, and how far they can be trusted."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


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
        """The 95% confidence interval, from Student's t."""
        from scipy.special import stdtrit  # the platform's image need not have SciPy

        if self.error is None:
            return None
        reach = self.error * float(stdtrit(self.count - 1, 0.975))
        return self.mean - reach, self.mean + reach

    def __format__(self, spec: str) -> str:
        error = "" if self.error is None else f" ± {self.error:{spec.lstrip('+')}}"
        return f"{self.mean:{spec}}{error}"
