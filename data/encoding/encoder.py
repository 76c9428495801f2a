"""Turning a table of covariates into the same finite float32 matrix at training and at prediction."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..errors import InputError
from ..limits import check_size
from .cells import blank_out, interpret
from .columns import CategoryColumn, Column, NumberColumn, learn_column
from .labels import find_name, find_names


def as_frame(X: Any) -> pd.DataFrame:
    """Covariates as a DataFrame, without copying where they are one already or a dense array."""
    if isinstance(X, pd.Series):
        X = X.to_frame()
    elif isinstance(X, dict) or (hasattr(X, "to_pandas") and not isinstance(X, pd.DataFrame)):
        X = pd.DataFrame(X) if isinstance(X, dict) else X.to_pandas()
    elif not isinstance(X, pd.DataFrame | np.ndarray) and not sparse.issparse(X):
        X = np.asarray(X, dtype=object)
    if X.ndim != 2:
        raise InputError(
            f"X needs the shape (rows, covariates), not {X.shape}. For one, use X.reshape(-1, 1)."
        )
    check_size(X.shape[0], X.shape[1], "X")
    if isinstance(X, pd.DataFrame):
        return X
    return pd.DataFrame(X.toarray(order="F") if sparse.issparse(X) else X, copy=False)


def has_names(frame: pd.DataFrame) -> bool:
    return not frame.columns.equals(pd.RangeIndex(frame.shape[1]))


def column_names(frame: pd.DataFrame) -> list[str]:
    if has_names(frame):
        return [str(name) for name in frame.columns]
    return [f"x{position}" for position in range(frame.shape[1])]


@dataclass(frozen=True)
class Encoder:
    columns: tuple[Column, ...]  # constant covariates are not among them
    n_inputs: int
    by_name: bool  # trained on named columns, so a DataFrame's order does not matter
    missing: tuple[str, ...] = ()  # the user's own markers of a missing value

    @classmethod
    def learn(cls, frame: pd.DataFrame) -> "Encoder":
        names = column_names(frame)
        find_names(names, names)  # refuses repeated names
        learnt = (
            learn_column(interpret(values), names[position], position)
            for position, (_, values) in enumerate(frame.items())
        )
        columns = tuple(column for column in learnt if column is not None)
        if not columns:
            raise InputError("No covariate varies between the rows. Give at least one that does.")
        return cls(columns, len(names), has_names(frame))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names]

    def blocks(self) -> Iterator[tuple[Column, slice]]:
        """Each covariate with the features that it fills."""
        start = 0
        for column in self.columns:
            stop = start + len(column.feature_names)
            yield column, slice(start, stop)
            start = stop

    def encode(self, X: Any) -> tuple[np.ndarray, list[str]]:
        """The features, and remarks on values that training never saw."""
        frame = as_frame(X)
        shape = len(frame), len(self.feature_names)
        check_size(*shape, what="With a column for each category, the table")
        features = np.zeros(shape, dtype=np.float32)
        series = [values for _, values in frame.items()]
        remarks = [
            column.encode(blank_out(series[position], self.missing), features[:, block])
            for (column, block), position in zip(self.blocks(), self._positions(frame), strict=True)
        ]
        return features, [remark for remark in remarks if remark]

    def decode(self, name: str, features: np.ndarray) -> pd.Series:
        """One covariate back in its own units or labels."""
        column, block = list(self.blocks())[find_name(name, self.names, "covariate")]
        return column.decode(features[:, block])

    def _positions(self, frame: pd.DataFrame) -> list[int]:
        if self.by_name and has_names(frame):
            return find_names(self.names, column_names(frame))
        if frame.shape[1] != self.n_inputs:
            raise InputError(
                f"The model was trained on {self.n_inputs} columns but got {frame.shape[1]}. "
                "Give the same columns in the same order."
            )
        return [column.position for column in self.columns]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Encoder":
        columns = tuple(
            CategoryColumn(**column) if "levels" in column else NumberColumn(**column)
            for column in fields["columns"]
        )
        return cls(columns, fields["n_inputs"], fields["by_name"], tuple(fields["missing"]))
