"""The two training recipes: the paper's, and the short schedule."""

from dataclasses import dataclass

import numpy as np

ADAM_BETA1 = 0.9
ADAM_EPSILON = 1e-7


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
