"""Checked, encoded rows: what models train on and what a study stores."""

from dataclasses import dataclass, field

import numpy as np

from .schema import Schema


@dataclass(frozen=True)
class Holdout:
    """Test rows, encoded like the training rows, with the truth that their metrics need."""

    x: np.ndarray
    truth: dict[str, np.ndarray]  # "effect" where each row's true effect is known


@dataclass(frozen=True)
class Dataset:
    x: np.ndarray  # (rows, features) float32, finite
    y: np.ndarray  # (rows,) float64, finite, not constant; 0 or 1 where `schema.binary`
    treated: np.ndarray  # (rows,) bool, with both arms present
    schema: Schema
    cluster: np.ndarray | None = None  # (rows,) codes from 0, without gaps
    test: Holdout | None = None
    source: str = "table"  # a benchmark's name or a file's, for titles
    realisation: int | None = None
    simulated: bool = False
    notes: tuple[str, ...] = field(default=())  # what was dropped or changed on the way in
