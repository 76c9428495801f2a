"""Raw training rows beside test rows whose truth is known: what benchmarks and simulators produce."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..dataset import Dataset
from ..prepare import prepare


@dataclass(frozen=True)
class Split:
    x: Any  # an array, a DataFrame or a sparse matrix
    y: np.ndarray
    treated: np.ndarray
    test_x: Any
    truth: dict[str, np.ndarray]

    @classmethod
    def holding_out(
        cls, test: np.ndarray, x: Any, y: np.ndarray, treated: np.ndarray, /, **truth: np.ndarray
    ) -> "Split":
        """Set aside the rows where the mask `test` is true."""
        held = {name: values[test] for name, values in truth.items()}
        return cls(x[~test], y[~test], treated[~test], x[test], held)

    def encode(self, source: str, realisation: int, simulated: bool) -> Dataset:
        """The encoder is fitted on the training rows alone."""
        return prepare(
            self.x,
            self.y,
            self.treated.astype(np.int8),
            test=(self.test_x, self.truth),
            source=source,
            realisation=realisation,
            simulated=simulated,
            screen=False,  # these columns are known to be covariates
        )


def every_tenth(rows: int) -> np.ndarray:
    return np.arange(rows) % 10 == 0
