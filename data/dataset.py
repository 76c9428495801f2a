"""Checked, encoded rows: what models train on and what a study stores."""

import hashlib
import io
import json
import zipfile
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .errors import InputError
from .schema import Schema

_FORMAT_VERSION = 1
_ROW_ARRAYS = ("x", "y", "treated", "cluster", "propensity")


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
    propensity: np.ndarray | None = None  # (rows,) the known chance of treatment, in an experiment
    kept: np.ndarray | None = None  # (input rows,) bool, where some were dropped
    index: Any = None  # the pandas index of the rows used, to check later Series against; never stored

    def describe(self) -> list[str]:
        """Which level is which, and what happened on the way in, as lines to print."""
        schema, n_treated = self.schema, int(self.treated.sum())
        outcome = f"binary; effects are on the chance of {schema.event!r}" if schema.binary else "continuous"
        lines = [
            f"Treatment {schema.treatment!r}: treated is {schema.treated!r} ({n_treated:,} rows), "
            f"control is {schema.control!r} ({len(self.y) - n_treated:,} rows).",
            f"Outcome {schema.outcome!r}: {outcome}.",
        ]
        if self.cluster is not None:
            lines.append(f"Clusters {schema.cluster!r}: {self.cluster.max() + 1:,}.")
        return [*lines, *self.notes]

    def observed(self, outcomes: np.ndarray) -> np.ndarray:
        """From (rows, 2) potential outcomes, each row's under the arm that it got."""
        return np.where(self.treated, outcomes[:, 1], outcomes[:, 0])

    def in_input_order(self, values: np.ndarray) -> np.ndarray:
        """Values for the rows used, spread over the rows given: NaN where a row was dropped."""
        if self.kept is None:
            return values
        spread = np.full((len(self.kept), *values.shape[1:]), np.nan)
        spread[self.kept] = values
        return spread

    def rows_used(self, values: Any) -> Any:
        """An array or Series, less the dropped rows if it still has them."""
        return values[self.kept] if self.kept is not None and len(values) == len(self.kept) else values

    def fingerprint(self) -> str:
        """A digest of everything that a score depends on; the file's name and the notes are not in it."""
        digest = hashlib.sha256()
        for name, array in sorted(self._arrays().items()):
            digest.update(f"{name}{array.dtype}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
        digest.update(self.schema.to_json().encode())
        return digest.hexdigest()

    def to_bytes(self) -> bytes:
        header = {
            "version": _FORMAT_VERSION,
            "schema": self.schema.to_json(),
            "source": self.source,
            "realisation": None if self.realisation is None else int(self.realisation),
            "simulated": self.simulated,
            "notes": self.notes,
        }
        arrays = self._arrays() | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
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
        if header.pop("version") != _FORMAT_VERSION:
            raise InputError("The data were stored by another version of STARNet Search. Use that version.")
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
