"""The two training recipes: the paper's, and the short schedule."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

ADAM_BETA1 = 0.9
ADAM_EPSILON = 1e-7
NORM_FLOOR = 1e-4  # rounds off the penalties' corner at zero
# These penalties are knee * log(1 + size / knee): the size itself near zero, but gentle on large weights.
L1_KNEE = 0.01
HEAD_KNEE = 0.3
DEEP_L1_SHARE = 0.5  # of `l1`, on the hidden layers after the first


class Penalties(NamedTuple):
    """Each is multiplied by the batch's root mean squared residual, so that one value suits any noise."""

    l1: float
    head: float
    slope: float


@dataclass(frozen=True)
class Recipe:
    rate: float
    beta2: float
    anneal: bool  # warm up over the first 5% of the steps, and fall to zero over the second half
    arms_keep_share: bool  # weight a sampled arm back to its share of the bag
    robust_scaling: bool  # otherwise features and outcome are scaled to [-1, 1]

    def rates(self, steps: int, peak: float | None) -> np.ndarray:
        """Each step's rate, with Adam's bias correction folded in."""
        count = np.arange(1, steps + 1)
        rates = (
            (self.rate if peak is None else peak) * np.sqrt(1 - self.beta2**count) / (1 - ADAM_BETA1**count)
        )
        if self.anneal:
            rates *= np.minimum(np.minimum(count / (0.05 * steps), 2 * (steps + 1 - count) / steps), 1)
        return rates.astype(np.float32)


RECIPES = {
    "short": Recipe(rate=0.02, beta2=0.99, anneal=True, arms_keep_share=True, robust_scaling=True),
    "paper": Recipe(rate=0.001, beta2=0.999, anneal=False, arms_keep_share=False, robust_scaling=False),
}
