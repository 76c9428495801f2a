"""The nuisance functions of a table. A study fits them once, for its trials and for every estimate."""

import io
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...data.dataset import Dataset
from .outcomes import estimate_outcomes
from .propensity import Propensity, estimate_propensity


@dataclass(frozen=True)
class Nuisances:
    outcomes: np.ndarray  # (rows, arms), favouring no trial
    propensity: Propensity

    @classmethod
    def fit(cls, dataset: Dataset, seed: int = 0) -> Self:
        return cls(estimate_outcomes(dataset, seed), estimate_propensity(dataset))

    def to_bytes(self) -> bytes:
        """An .npz archive of the fields and the propensity's `model`, under the database's version."""
        buffer, propensity = io.BytesIO(), self.propensity
        np.savez(buffer, outcomes=self.outcomes, propensity=propensity.scores, model=propensity.model)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = np.load(io.BytesIO(content), allow_pickle=False)
        return cls(arrays["outcomes"], Propensity(arrays["propensity"], str(arrays["model"])))
