"""Turning a table of covariates into the same finite float32 matrix at training and at prediction."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse

from ..errors import InputError
from ..limits import MAX_COLUMNS, check_size
from .cells import Notation, settle
from .columns import CategoryColumn, Column, NumberColumn, learn_column
from .labels import find_name, find_names, name_key
from .value_labels import ValueLabels, as_codes, as_labels


def as_frame(X: Any) -> pd.DataFrame:
    """Covariates as a DataFrame, without copying where they are one already or a dense array."""
    if X is None or isinstance(X, str | bytes | os.PathLike):
        raise InputError(
            f"X must be a table of covariates, such as a DataFrame or an array, but is {X!r:.80}."
            + " To read a file, use starnet.data.TableFile(path).read()." * (X is not None)
        )
    try:
        X = _tabulated(X)
    except (ValueError, TypeError) as error:
        raise InputError(f"X cannot be read as a table: {error}.") from None
    if X.ndim != 2:
        raise InputError(
            f"X needs the shape (rows, covariates), not {X.shape}, with as many values in every row."
            + " For one row, use X.reshape(1, -1); for one covariate, X.reshape(-1, 1)." * (X.ndim == 1)
        )
    check_size(X.shape[0], X.shape[1], "X")
    if isinstance(X, pd.DataFrame):
        return X
    return pd.DataFrame(X.toarray(order="F") if sparse.issparse(X) else X, copy=False)


def _tabulated(X: Any) -> Any:
    if isinstance(X, pd.DataFrame) or sparse.issparse(X):
        return X
    if isinstance(X, np.ndarray):
        return pd.DataFrame(X) if X.dtype.names else X
    if isinstance(X, pd.Series):
        return X.to_frame()
    if isinstance(X, Mapping):
        return pd.DataFrame(dict(X) if any(map(types.is_list_like, X.values())) else [dict(X)])
    if hasattr(X, "to_pandas"):
        return _tabulated(X.to_pandas())
    if (
        isinstance(X, list | tuple)
        and X
        and (isinstance(X[0], Mapping | pd.Series) or hasattr(X[0], "_fields"))
    ):
        return pd.DataFrame(list(X))
    return np.asarray(X, dtype=object)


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
    constant: tuple[str, ...] = ()  # the covariates left out
    notations: Mapping[str, Notation] = field(default_factory=dict)  # of the columns that came as text
    value_labels: Mapping[str, ValueLabels] = field(default_factory=dict)

    @classmethod
    def learn(cls, frame: pd.DataFrame) -> "Encoder":
        names = column_names(frame)
        find_names(names, names)  # refuses repeated names
        learnt, notations = {}, {}
        for position, (name, (_, cells)) in enumerate(zip(names, frame.items(), strict=True)):
            values, notation = settle(cells)
            learnt[name] = learn_column(values, name, position)
            if notation != Notation():
                notations[name] = notation
        columns = tuple(column for column in learnt.values() if column is not None)
        if not columns:
            raise InputError("No covariate varies between the rows. Give at least one that does.")
        constant = tuple(name for name, column in learnt.items() if column is None)
        return cls(columns, len(names), has_names(frame), constant=constant, notations=notations)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def input_names(self) -> list[str] | None:
        """Those of all the columns in training, in order. Format 1 did not record the constant ones."""
        if not self.by_name or len(self.columns) + len(self.constant) < self.n_inputs:
            return None
        names = list(self.constant)
        for column in self.columns:
            names.insert(column.position, column.name)
        return names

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

    def frame(self, X: Any) -> pd.DataFrame:
        """`as_frame`, except that a Series may be one row, as `table.iloc[0]` is."""
        if isinstance(X, pd.Series) and len(X) <= MAX_COLUMNS:
            if self.by_name and X.index.dtype.kind not in "iu":
                is_row = not {*map(name_key, X.index)}.isdisjoint(map(name_key, self.names))
            else:
                is_row = len(X) == self.n_inputs > 1 and name_key(X.name) not in map(name_key, self.names)
            X = [X] if is_row else X
        return as_frame(X)

    def cleaned(self, name: str, values: pd.Series, labels: bool) -> pd.Series:
        """A raw column without the marks of a missing value, in `labels` or else in codes if it had both."""
        return (as_labels if labels else as_codes)(values, self.value_labels.get(name, {}), self.missing)

    def notation(self, name: str) -> Notation:
        return self.notations.get(name, Notation())

    def encode(self, X: Any) -> tuple[np.ndarray, list[str]]:
        """The features, and remarks on values that training never saw."""
        frame = self.frame(X)
        shape = len(frame), len(self.feature_names)
        check_size(*shape, what="With a column for each category, the table")
        features = np.zeros(shape, dtype=np.float32)
        series = [values for _, values in frame.items()]
        remarks = []
        for (column, block), position in zip(self.blocks(), self._positions(frame), strict=True):
            values = self.cleaned(column.name, series[position], isinstance(column, CategoryColumn))
            remarks.append(column.encode(values, self.notation(column.name), features[:, block]))
        return features, [remark for remark in remarks if remark]

    def decode(self, name: str, features: np.ndarray) -> pd.Series:
        """One covariate back in its own units or labels."""
        position = find_name(name, [*self.names, *self.constant], "covariate")
        if position >= len(self.columns):
            raise InputError(
                f"Covariate {name!r} has the same value in every row used. Choose one that varies."
            )
        column, block = list(self.blocks())[position]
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
        fields = {"constant": (), "notations": {}} | fields  # format 1 had neither
        columns = tuple(
            CategoryColumn(**column) if "levels" in column else NumberColumn(**column)
            for column in fields["columns"]
        )
        notations = {name: Notation(**parts) for name, parts in fields["notations"].items()}
        lists = {name: tuple(fields[name]) for name in ("missing", "constant")}
        fields |= lists | {"columns": columns, "notations": notations}
        return cls(**fields)
