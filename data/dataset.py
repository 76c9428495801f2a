"""Checked, encoded rows: what models train on and what a study stores.

Stored, a dataset is an .npz archive without pickles: `_ROW_ARRAYS`, `kept`, `test_x` and `truth.NAME` where
it has them, and `header`, the UTF-8 JSON of `version`, `schema` and `_DESCRIPTIONS`.
"""

import hashlib
import io
import json
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .encoding.columns import NumberColumn
from .errors import InputError
from .schema import Schema
from .versions import pending

_ROW_ARRAYS = ("x", "y", "arm", "cluster", "propensity", "weight")
_DESCRIPTIONS = ("source", "realisation", "simulated", "notes")


def _number_arms(arrays: dict[str, np.ndarray]) -> None:
    arrays["arm"] = arrays.pop("treated").astype(np.int8)
    if "propensity" in arrays:
        arrays["propensity"] = two_arm_chances(arrays["propensity"])


_MIGRATIONS = (_number_arms,)


def two_arm_chances(treated: np.ndarray) -> np.ndarray:
    """(rows, 2), from the chance of treatment."""
    return np.column_stack([1 - treated, treated])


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
    # Rows that have an arm but no outcome: `y` is NaN, and clusters and weights are coded as they are here.
    unobserved: "Dataset | None" = None
    kept: np.ndarray | None = None  # (input rows,) bool, where some were dropped
    index: Any = None  # the pandas index of the rows used, to check later Series against; never stored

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
        if self.cluster is not None:
            lines.append(f"Clusters {schema.cluster!r}: {self.cluster.max() + 1:,}.")
        return [*lines, *self.notes]

    def observed(self, by_arm: np.ndarray) -> np.ndarray:
        """From (rows, arms), each row's value under the arm that it got."""
        return by_arm[np.arange(len(self.arm)), self.arm]

    def in_input_order(self, values: np.ndarray) -> np.ndarray:
        """A copy of values for the rows used, spread over the rows given: NaN where a row was dropped."""
        spread = np.full((len(self.y if self.kept is None else self.kept), *values.shape[1:]), np.nan)
        spread[slice(None) if self.kept is None else self.kept] = values
        return spread

    def from_input_order(self, values: Any) -> pd.Series:
        """A user's values, one for each row given, less the rows that were dropped."""
        series, given = pd.Series(values), len(self.y if self.kept is None else self.kept)
        if len(series) != given:
            raise InputError(f"Got {len(series):,} values for a table of {given:,} rows. Give one a row.")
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

    def to_bytes(self) -> bytes:
        header = {name: getattr(self, name) for name in _DESCRIPTIONS}
        header |= {"version": len(_MIGRATIONS) + 1, "schema": self.schema.to_json()}
        text = json.dumps(header, default=lambda numpy_scalar: numpy_scalar.item())
        arrays = self._arrays() | {"header": np.frombuffer(text.encode(), np.uint8)}
        if self.kept is not None:
            arrays["kept"] = self.kept
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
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
        truth = {
            key.removeprefix("truth."): arrays.pop(key) for key in list(arrays) if key.startswith("truth.")
        }
        test = Holdout(arrays.pop("test_x"), truth) if "test_x" in arrays else None
        header |= {"schema": Schema.from_json(header["schema"]), "notes": tuple(header["notes"])}
        return cls(**arrays, **header, test=test)

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: getattr(self, name) for name in _ROW_ARRAYS if getattr(self, name) is not None}
        if self.test is not None:
            arrays["test_x"] = self.test.x
            arrays |= {f"truth.{name}": np.asarray(values) for name, values in self.test.truth.items()}
        return arrays
