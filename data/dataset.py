"""Checked, encoded rows: what models train on and what a study stores.

Stored, a dataset is an .npz archive without pickles: `_ROW_ARRAYS` and `kept`, the same as
`unobserved.NAME`, `test_x` and `truth.NAME` where it has them, and `header`, the UTF-8 JSON of `version`,
`schema` and `_DESCRIPTIONS`.
"""

import hashlib
import io
import json
import zipfile
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from .encoding.columns import NumberColumn
from .errors import InputError
from .schema import Schema
from .versions import pending

_ROW_ARRAYS = ("x", "y", "arm", "cluster", "propensity", "weight")
_DESCRIPTIONS = ("source", "realisation", "simulated", "notes", "input_files", "input_options")


def _number_arms(arrays: dict[str, np.ndarray]) -> None:
    arrays["arm"] = arrays.pop("treated").astype(np.int8)
    if "propensity" in arrays:
        arrays["propensity"] = two_arm_chances(arrays["propensity"])


_MIGRATIONS = (_number_arms,)


def two_arm_chances(treated: np.ndarray) -> np.ndarray:
    """(rows, 2), from the chance of treatment."""
    return np.column_stack([1 - treated, treated])


def count_by_arm(arm: np.ndarray, arms: tuple[str, ...]) -> str:
    counts = zip(arms, np.bincount(arm, minlength=len(arms)), strict=True)
    return ", ".join(f"{count:,} in {label!r}" for label, count in counts)


@dataclass(frozen=True)
class Holdout:
    """Test rows, encoded like the training rows, with the truth that their metrics need."""

    x: np.ndarray
    truth: dict[str, np.ndarray]  # "effect" where each row's true effect is known


@dataclass(frozen=True)
class Dataset:
    x: np.ndarray  # (rows, features) float32, finite
    y: np.ndarray  # (rows,) float64, finite, not constant; 0 or 1 where `schema.binary`
    arm: np.ndarray  # (rows,) int8 positions in `schema.arms`, each of which is present
    schema: Schema
    cluster: np.ndarray | None = None  # (rows,) codes from 0, without gaps
    test: Holdout | None = None
    source: str = "table"  # a benchmark's name or a file's, for titles
    realisation: int | None = None
    simulated: bool = False
    notes: tuple[str, ...] = ()  # what was dropped or changed on the way in
    propensity: np.ndarray | None = None  # (rows, arms) the known chance of each arm, in an experiment
    weight: np.ndarray | None = None  # (rows,) positive sampling weights with a mean of 1, unless all alike
    # Rows that have an arm but no outcome: `y` is NaN, and clusters and weights are coded as they are here
    # (clusters with no observed row take the next codes). Its `from_input_order` picks out its own rows.
    unobserved: "Dataset | None" = None
    kept: np.ndarray | None = None  # (input rows,) bool, where some were dropped
    index: Any = None  # the pandas index of the rows used, to check later Series against; never stored
    input_files: tuple[str, ...] = ()  # paths of the tables read, which no output may overwrite
    # What reading them took that the schema does not show, such as `sheet`, by the options' names.
    input_options: dict[str, Any] = field(default_factory=dict)

    @property
    def n_given(self) -> int:
        """The number of rows that the user gave."""
        return len(self.y if self.kept is None else self.kept)

    @property
    def n_arms(self) -> int:
        return len(self.schema.arms)

    @property
    def treated(self) -> np.ndarray:
        """Whether each row is in any arm but the control."""
        return self.arm > 0

    @property
    def weights(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weight is None else self.weight

    @property
    def units(self) -> np.ndarray:
        """Each row's independent unit: its cluster, or else itself."""
        return np.arange(len(self.y)) if self.cluster is None else self.cluster

    def describe(self) -> list[str]:
        """Which level is which, and what happened on the way in, as lines to print."""
        schema = self.schema
        outcome = f"binary; effects are on the chance of {schema.event!r}" if schema.binary else "continuous"
        sizes = zip(schema.arms, np.bincount(self.arm), strict=True)
        control, *treated = (f"{label!r} ({rows:,} rows)" for label, rows in sizes)
        lines = [
            f"Treatment {schema.treatment!r}: treated is {' or '.join(treated)}, control is {control}.",
            f"Outcome {schema.outcome!r}: {outcome}.",
        ]
        if self.cluster is not None and schema.cluster is not None:
            lines.append(f"Clusters {schema.cluster!r}: {self.cluster.max() + 1:,}.")
        if self.weight is not None:
            worth = self.weight.sum() ** 2 / (self.weight**2).sum()  # Kish's effective sample size
            lines.append(f"Sampling weights {schema.weight!r}: as precise as {worth:,.0f} equal rows.")
        return [*lines, *self.describe_unobserved(), *self.notes]

    def describe_unobserved(self) -> list[str]:
        if (lost := self.unobserved) is None:
            return []
        return [
            f"{len(lost.y):,} rows have no outcome ({count_by_arm(lost.arm, self.schema.arms)}). They count "
            "in the averages, assuming that the arm and the covariates explain who lacks one."
        ]

    def observed(self, by_arm: np.ndarray) -> np.ndarray:
        """From (rows, arms), each row's value under the arm that it got."""
        return by_arm[np.arange(len(self.arm)), self.arm]

    def in_input_order(self, values: np.ndarray) -> np.ndarray:
        """A copy of values for the rows used, spread over the rows given: NaN where a row was dropped."""
        spread = np.full((self.n_given, *values.shape[1:]), np.nan)
        spread[slice(None) if self.kept is None else self.kept] = values
        return spread

    def from_input_order(self, values: Any) -> pd.Series:
        """From a user's values, one for each row given, those of these rows."""
        series = pd.Series(values)
        if len(series) != self.n_given:
            raise InputError(
                f"Got {len(series):,} values for a table of {self.n_given:,} rows. Give one a row."
            )
        series = series if self.kept is None else series[self.kept]
        if isinstance(values, pd.Series) and self.index is not None and not series.index.equals(self.index):
            raise InputError(
                "The Series' index differs from that of the training rows, so rows could be mismatched. "
                "Align it with .loc, or pass .to_numpy() if it is already in the same order."
            )
        return series.reset_index(drop=True)

    def fingerprint(self) -> str:
        """A digest of the rows and of what they mean. Its parts are listed, so new fields leave it alone."""
        digest, schema = hashlib.sha256(), self.schema
        for name, array in sorted(self._arrays().items()):
            digest.update(f"{name}{array.dtype}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
        units = [(c.centre, c.scale) for c in schema.encoder.columns if isinstance(c, NumberColumn)]
        roles = [schema.outcome, schema.event, schema.treatment, schema.arms, schema.cluster]
        digest.update(json.dumps([roles, schema.feature_names, units, schema.encoder.missing]).encode())
        return digest.hexdigest()

    def completes(self, stored: "Dataset") -> bool:
        """Whether `stored` is this same table less its unobserved rows, which format 1 always dropped."""
        return (
            self.unobserved is not None
            and np.array_equal(stored.kept, self.kept)  # type: ignore[arg-type]
            and stored.fingerprint() == replace(self, unobserved=None).fingerprint()
        )

    def to_bytes(self) -> bytes:
        header = {name: getattr(self, name) for name in _DESCRIPTIONS}
        header |= {"version": len(_MIGRATIONS) + 1, "schema": self.schema.to_json()}
        text = json.dumps(header, default=lambda numpy_scalar: numpy_scalar.item())
        arrays = self._arrays() | {"header": np.frombuffer(text.encode(), np.uint8)}
        for prefix, rows in (("", self), ("unobserved.", self.unobserved)):
            if rows is not None and rows.kept is not None:
                arrays[f"{prefix}kept"] = rows.kept
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)  # type: ignore[arg-type]
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Dataset":
        try:
            arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
            header = json.loads(arrays.pop("header").tobytes())
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(
                "The stored data are damaged. Start the study again under a new name."
            ) from error
        for migrate in pending(_MIGRATIONS, header.pop("version"), "The stored table"):
            migrate(arrays)
        truth, lost = _pop_group(arrays, "truth."), _pop_group(arrays, "unobserved.")
        test = Holdout(arrays.pop("test_x"), truth) if "test_x" in arrays else None
        schema = Schema.from_json(header.pop("schema"))
        header.setdefault("input_files", [header["source"]])  # format 1 kept only the file's name
        header |= {name: tuple(header[name]) for name in ("notes", "input_files")}
        unobserved = cls(**lost, schema=schema) if lost else None
        return cls(**arrays, **header, schema=schema, test=test, unobserved=unobserved)

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: getattr(self, name) for name in _ROW_ARRAYS if getattr(self, name) is not None}
        if self.test is not None:
            arrays["test_x"] = self.test.x
            arrays |= {f"truth.{name}": np.asarray(values) for name, values in self.test.truth.items()}
        if self.unobserved is not None:
            arrays |= {f"unobserved.{name}": array for name, array in self.unobserved._arrays().items()}
        return arrays


def _pop_group(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(prefix): arrays.pop(key) for key in list(arrays) if key.startswith(prefix)}
