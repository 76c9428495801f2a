"""Bringing features and outcome to the scale that the networks train on."""

from dataclasses import dataclass, field

import numpy as np

from ...data.dataset import Dataset
from ..sampling import sample_rows

Thresholds = np.ndarray | tuple[()]  # (thresholds, 2): a column and a value

_SAMPLE_ROWS = 50_000
_MIN_VALUES_TO_TRIM = 5


@dataclass(frozen=True)
class Scaler:
    low: np.ndarray  # features are clipped to [low, high]
    high: np.ndarray
    centre: np.ndarray
    unit: np.ndarray
    outcome: np.ndarray  # the outcome's centre and unit

    # Each step is a further feature: whether that column is above that threshold.
    step_columns: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    step_thresholds: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @property
    def width(self) -> int:
        return len(self.low) + len(self.step_columns)

    def features(self, x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty((len(x), self.width), np.float32) if out is None else out
        scaled = np.clip(x, self.low, self.high, out=out[:, : len(self.low)])
        scaled -= self.centre
        scaled /= self.unit
        out[:, len(self.low) :] = (x[:, self.step_columns] > self.step_thresholds) - np.float32(0.5)
        return out


def fit_scaler(dataset: Dataset, robust: bool, thresholds: Thresholds = ()) -> Scaler:
    x, y = dataset.x, dataset.y
    if robust:
        low, high, centre, unit = robust_columns(x)
        outcome = (y.mean(), y.std())
    else:
        low, high = np.full((2, x.shape[1]), [[-np.inf], [np.inf]])
        centre, unit = _middle_and_radius(x)
        outcome = _middle_and_radius(y)
    columns = (low, high, centre, np.where(unit > 0, unit, 1))
    low, high, centre, unit = (np.ascontiguousarray(values, np.float32) for values in columns)
    steps = np.array(thresholds, float).reshape(-1, 2).T
    outcome = (0.0, 1.0) if dataset.schema.binary else outcome
    return Scaler(low, high, centre, unit, np.array(outcome), steps[0].astype(np.int64), steps[1])


def robust_columns(x: np.ndarray) -> np.ndarray:
    """(4, features): each one's fences, low and high, then its centre and its unit."""
    ranges = zip(x[sample_rows(len(x), _SAMPLE_ROWS)].T, x.min(axis=0), x.max(axis=0), strict=True)
    return np.array([_robust_column(*column) for column in ranges]).reshape(-1, 4).T


def _middle_and_radius(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, high = values.min(axis=0), values.max(axis=0)
    return low / 2 + high / 2, high / 2 - low / 2


def _robust_column(sample: np.ndarray, lowest: float, highest: float) -> tuple[float, float, float, float]:
    """Fences that a stray value cannot move, and the centre and unit of what lies within them."""
    sample = sample.astype(float)
    values, counts = np.unique(sample, return_counts=True)
    if len(values) >= _MIN_VALUES_TO_TRIM:
        trim = 1 + len(values) // 200
        values = values[trim:-trim]
    elif np.count_nonzero(counts > 1) >= 2:
        values = values[counts > 1]  # among so few values, only one that occurs once can be a stray
    low, high = (values[0], values[-1]) if len(values) > 1 else (lowest, highest)
    if len(values) <= 2:
        return low, high, sample.clip(low, high).mean(), high - low
    low, high = low - (high - low) / 2, high + (high - low) / 2
    inside = sample.clip(low, high)
    return low, high, inside.mean(), inside.std()
