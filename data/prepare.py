"""From arrays or DataFrames to a checked, encoded `Dataset`: the one way in for every kind of data."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .dataset import Dataset, Holdout, two_arm_chances
from .encoding.cells import read_numbers
from .encoding.columns import CategoryColumn
from .encoding.encoder import Encoder, as_frame, column_names, has_names
from .encoding.labels import codes_among, factorize_labels, listing
from .errors import DataWarning, InputError
from .roles import read_arms, read_outcome
from .schema import Schema
from .screening import screen_covariates

MIN_ARM_ROWS = 2


def prepare(
    X: Any,
    y: Any,
    treatment: Any,
    *,
    cluster: Any = None,
    control: object = None,
    treated: object = None,
    event: object = None,
    propensity: Any = None,
    test: tuple[Any, Any] | None = None,
    source: str = "table",
    realisation: int | None = None,
    simulated: bool = False,
    screen: bool = True,
) -> Dataset:
    """Check and encode a table. Rows lacking the treatment or the outcome are dropped, with a `DataWarning`.

    X: (rows, covariates), as an array, a sparse matrix or a DataFrame.
    y, treatment, cluster: one value a row.
    control, treated: the two treatment levels to compare, where that is not evident.
    event: the level of a two-level outcome that counts as 1.
    propensity: an experiment's known chance of treatment, as one number or one a row.
    test: (X_test, true effects), or (X_test, a dict of arrays that test metrics need).
    screen: refuse identifiers, and covariates that determine the outcome. Only named columns are screened.
    """
    frame = as_frame(X)
    given = _aligned(X, len(frame), outcome=y, treatment=treatment, cluster=cluster, propensity=propensity)
    arms, outcome = read_arms(given["treatment"], control, treated), read_outcome(given["outcome"], event)
    arm = codes_among(given["treatment"], arms)
    kept, notes = _usable_rows(given, arms, arm, outcome.y)
    if not outcome.event_is_evident:
        notes.append(
            f"The outcome's rarer level, {outcome.levels[1]!r}, counts as 1; --event names the other."
        )
        warnings.warn(notes[-1], DataWarning, stacklevel=2)
    frame = frame if kept.all() else frame[kept]
    binary = bool(np.isin(outcome.y[kept], (0, 1)).all())
    schema = Schema(
        Encoder.learn(frame),
        binary,
        outcome=str(given["outcome"].name),
        treatment=str(given["treatment"].name),
        arms=arms,
        event=outcome.levels[1] if binary else None,
        non_event=outcome.levels[0] if binary else None,
        cluster=None if cluster is None else str(given["cluster"].name),
    )
    dataset = _encoded(schema, X, frame, outcome.y, arm, kept, given.get("cluster"), propensity)
    if screen and has_names(frame):
        screen_covariates(frame, schema.encoder, dataset.x, dataset.y, dataset.treated)
    return replace(
        dataset,
        test=None if test is None else holdout(schema, test),
        source=source,
        realisation=realisation,
        simulated=simulated,
        notes=(*notes, *_encoding_notes(frame, schema.encoder)),
    )


def prepare_new(
    schema: Schema, X: Any, y: Any, treatment: Any, *, cluster: Any = None, propensity: Any = None
) -> Dataset:
    """New rows with their treatment and outcome, encoded as `schema`'s own were. See `prepare`."""
    frame = as_frame(X)
    given = _aligned(X, len(frame), outcome=y, treatment=treatment, cluster=cluster, propensity=propensity)
    arm, outcomes = schema.encode_arms(given["treatment"]), schema.encode_outcome(given["outcome"])
    kept, notes = _usable_rows(given, schema.arms, arm, outcomes)
    dataset = _encoded(schema, X, frame[kept], outcomes, arm, kept, given.get("cluster"), propensity)
    return replace(dataset, notes=tuple(notes))


def _encoded(
    schema: Schema,
    X: Any,
    frame: pd.DataFrame,
    y: np.ndarray,
    arm: np.ndarray,
    kept: np.ndarray,
    cluster: pd.Series | None,
    propensity: Any,
) -> Dataset:
    """`frame` holds the rows of `X` that are `kept`; the other arguments hold them all."""
    dataset = Dataset(
        schema.encode(frame),
        y[kept],
        arm[kept].astype(np.int8),
        schema,
        cluster=None if cluster is None else _cluster_codes(cluster[kept], arm[kept]),
        kept=None if kept.all() else kept,
        index=frame.index if isinstance(X, pd.DataFrame) else None,
    )
    return dataset if propensity is None else with_propensity(dataset, propensity)


def with_propensity(dataset: Dataset, values: Any) -> Dataset:
    """The dataset with a known chance of treatment: one number, or one for each row given."""
    if isinstance(values, str):
        raise InputError(f"The propensity must be a number or a column's values, not the text {values!r}.")
    if np.ndim(values):
        values = read_numbers(dataset.from_input_order(values.squeeze() if np.ndim(values) == 2 else values))
    chances = np.broadcast_to(np.asarray(values, dtype=float), len(dataset.y))
    if not ((chances > 0) & (chances < 1)).all():
        raise InputError(
            "A known propensity must lie strictly between 0 and 1 in every row, with none missing."
        )
    return replace(dataset, propensity=two_arm_chances(chances))


def _aligned(X: Any, rows: int, **vectors: Any) -> dict[str, pd.Series]:
    """Each vector as a named Series, once lengths and indexes agree with X and with each other."""
    indexes = {"X": X.index} if isinstance(X, pd.DataFrame | pd.Series) else {}
    aligned = {}
    for role, values in vectors.items():
        if (role == "cluster" and values is None) or (role == "propensity" and np.ndim(values) == 0):
            continue
        series = _as_series(values, role)
        if len(series) != rows:
            raise InputError(f"X has {rows:,} rows but the {role} has {len(series):,}. Give one value a row.")
        if isinstance(values, pd.DataFrame | pd.Series):
            indexes[f"the {role}"] = values.index
        aligned[role] = series.rename(role) if series.name is None else series
    for role, index in list(indexes.items())[1:]:
        first, reference = next(iter(indexes.items()))
        if not index.equals(reference):
            raise InputError(
                f"The index of {role} differs from that of {first}, so rows could be mismatched. Align them "
                "with .loc or .reindex, or pass .to_numpy() if they are already in the same order."
            )
    return aligned


def _as_series(values: Any, role: str) -> pd.Series:
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        return values.iloc[:, 0]
    shape = np.shape(values)
    if len(shape) == 2 and shape[1] == 1:
        return pd.Series(np.asarray(values)[:, 0])
    if len(shape) != 1:
        raise InputError(f"The {role} needs one value a row, but has the shape {shape}.")
    return pd.Series(values)


def _usable_rows(
    given: dict[str, pd.Series], arms: tuple[str, ...], arm: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    no_outcome = (arm >= 0) & np.isnan(y)
    kept = (arm >= 0) & ~no_outcome
    for label, count in zip(arms, np.bincount(arm[kept], minlength=len(arms)), strict=True):
        if count < MIN_ARM_ROWS:
            raise InputError(
                f"The arm {label!r} has {count} rows with an outcome. Each arm needs at least {MIN_ARM_ROWS}."
            )
    if np.ptp(y[kept]) == 0:
        raise InputError(
            f"Outcome {given['outcome'].name!r} is constant, so there is no effect to estimate. "
            "Check the column."
        )
    reasons = {
        "in other arms": arm < -1,
        "with no treatment": arm == -1,
        f"with no outcome ({(no_outcome & (arm > 0)).sum():,} treated)": no_outcome,
    }
    notes = [f"Dropped {rows.sum():,} rows {reason}." for reason, rows in reasons.items() if rows.any()]
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=3)
    return kept, notes


def _cluster_codes(values: pd.Series, arm: np.ndarray) -> np.ndarray:
    codes, _ = factorize_labels(values)
    if (codes < 0).any():
        raise InputError(
            f"Cluster {values.name!r} is missing in {(codes < 0).sum():,} rows. Fill or drop them."
        )
    if any(np.ptp(codes[arm == one]) == 0 for one in np.unique(arm)):
        raise InputError(f"An arm lies within one cluster of {values.name!r}. Each needs at least two.")
    return pd.factorize(codes)[0].astype(np.int64)  # in order of appearance, whatever the labels' spelling


def holdout(schema: Schema, test: tuple[Any, Any]) -> Holdout:
    if not isinstance(test, tuple | list) or len(test) != 2:
        raise InputError("test needs two parts: (X_test, true_effect).")
    X, truth = test
    x = schema.encode(X)
    if isinstance(truth, Mapping):
        return Holdout(x, {name: np.asarray(values) for name, values in truth.items()})
    effect = read_numbers(_aligned(X, len(x), **{"true effect": truth})["true effect"])
    if not len(effect) or not np.isfinite(effect).all():
        raise InputError(
            "The true effect must be a finite number in every test row. Fill or drop the others."
        )
    return Holdout(x, {"effect": effect})


def _encoding_notes(frame: pd.DataFrame, encoder: Encoder) -> list[str]:
    used = set(encoder.names)
    findings = {
        "Left out, as they never vary": [name for name in column_names(frame) if name not in used],
        "Missing values are marked and filled with the median in": [
            column.name for column in encoder.columns if getattr(column, "has_missing", False)
        ],
        "Read as categories, ignoring case and spacing": [
            column.name for column in encoder.columns if isinstance(column, CategoryColumn)
        ],
    }
    return [f"{finding}: {listing(names)}." for finding, names in findings.items() if names]
