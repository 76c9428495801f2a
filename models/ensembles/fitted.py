"""What every fitted model offers, whatever it is made of."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np


class Prediction(NamedTuple):
    outcomes: np.ndarray  # (rows, arms)
    effect_sd: np.ndarray  # (rows, arms), of each arm's outcome less the reference arm's; NaN if unknown

    @classmethod
    def join(cls, blocks: list["Prediction"]) -> "Prediction":
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))


class FittedModel(Protocol):
    kind: ClassVar[str]  # its name in the model file

    def predict(self, x: np.ndarray, n_jobs: int | None = -1, reference: int = 0) -> Prediction: ...

    def describe(self) -> dict[str, Any]:
        """Its state, as dictionaries and lists of arrays and JSON values."""

    @classmethod
    def from_description(cls, parts: dict[str, Any]) -> Self: ...


@dataclass(frozen=True)
class Fit:
    model: FittedModel
    oob_outcomes: np.ndarray | None = None  # (rows used, arms), NaN where a row is in every bag
    oob_score: float | None = None
