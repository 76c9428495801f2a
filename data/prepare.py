"""From arrays or DataFrames to a checked, encoded `Dataset`: the one way in for every kind of data."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .cells import read_numbers
from .columns import CategoryColumn
from .dataset import Dataset, Holdout
from .encoder import Encoder, as_frame, column_names, has_names
from .errors import DataWarning, InputError
from .labels import factorize_labels, listing
from .roles import Arms, read_arms, read_outcome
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
    per_row = None if np.ndim(propensity) == 0 else propensity
    given = _aligned(X, len(frame), outcome=y, treatment=treatment, cluster=cluster, propensity=per_row)
    arms = read_arms(given["treatment"], control, treated)
    outcome = read_outcome(given["outcome"], event)
    kept, notes = _usable_rows(arms, outcome.y)
    if not outcome.event_is_evident:
        notes.append(f"The outcome's rarer level, {outcome.event!r}, counts as 1; --event names the other.")
    outcomes, is_treated = outcome.y[kept], arms.treated[kept]
    _check_variation(outcomes, is_treated, arms, str(given["outcome"].name))
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=2)

    frame = frame if kept.all() else frame[kept]
    encoder = Encoder.learn(frame)
    x, _ = encoder.encode(frame)
    if screen and has_names(frame):
        screen_covariates(frame, encoder, x, outcomes, is_treated)
    binary = bool(((outcomes == 0) | (outcomes == 1)).all())
    schema = Schema(
        encoder,
        binary,
        outcome=str(given["outcome"].name),
        treatment=str(given["treatment"].name),
        control=arms.control_label,
        treated=arms.treated_label,
        event=(outcome.event or "1") if binary else None,
        cluster=None if cluster is None else str(given["cluster"].name),
    )
    if per_row is not None:
        propensity = read_numbers(given["propensity"])[kept]
    return Dataset(
        x,
        outcomes,
        is_treated,
        schema,
        cluster=None if cluster is None else _cluster_codes(given["cluster"][kept], is_treated),
        test=None if test is None else holdout(schema, test),
        source=source,
        realisation=realisation,
        simulated=simulated,
        notes=(*notes, *_encoding_notes(frame, encoder)),
        propensity=None if propensity is None else known_propensity(propensity, len(outcomes)),
        kept=None if kept.all() else kept,
        index=frame.index if isinstance(X, pd.DataFrame) else None,
    )


def known_propensity(values: Any, rows: int) -> np.ndarray:
    """One chance of treatment, or one a row, as a checked array."""
    if isinstance(values, str):
        raise InputError(f"The propensity must be a number or a column's values, not the text {values!r}.")
    chances = np.asarray(values, dtype=float)
    if chances.shape not in ((), (rows,)):
        raise InputError(f"The propensity needs one value, or {rows:,}: one for each row used.")
    if not ((chances > 0) & (chances < 1)).all():
        raise InputError(
            "A known propensity must lie strictly between 0 and 1 in every row, with none missing."
        )
    return np.broadcast_to(chances, rows).copy()


def _aligned(X: Any, rows: int, **vectors: Any) -> dict[str, pd.Series]:
    """Each vector as a named Series, once lengths and indexes agree with X and with each other."""
    indexes = {"X": X.index} if isinstance(X, pd.DataFrame | pd.Series) else {}
    aligned = {}
    for role, values in vectors.items():
        if values is None and role in ("cluster", "propensity"):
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


def _usable_rows(arms: Arms, y: np.ndarray) -> tuple[np.ndarray, list[str]]:
    compared = ~arms.missing & ~arms.other
    no_outcome = compared & np.isnan(y)
    reasons = {
        "in other arms": arms.other,
        "with no treatment": arms.missing,
        f"with no outcome ({(no_outcome & arms.treated).sum():,} treated)": no_outcome,
    }
    notes = [f"Dropped {rows.sum():,} rows {reason}." for reason, rows in reasons.items() if rows.any()]
    return compared & ~no_outcome, notes


def _check_variation(y: np.ndarray, treated: np.ndarray, arms: Arms, outcome: str) -> None:
    for label, count in ((arms.control_label, (~treated).sum()), (arms.treated_label, treated.sum())):
        if count < MIN_ARM_ROWS:
            raise InputError(
                f"The arm {label!r} has {count} rows with an outcome. Both arms need at least {MIN_ARM_ROWS}."
            )
    if y.min() == y.max():
        raise InputError(
            f"Outcome {outcome!r} is constant, so there is no effect to estimate. Check the column."
        )


def _cluster_codes(values: pd.Series, treated: np.ndarray) -> np.ndarray:
    codes, _ = factorize_labels(values)
    if (codes < 0).any():
        raise InputError(
            f"Cluster {values.name!r} is missing in {(codes < 0).sum():,} rows. Fill or drop them."
        )
    if min(len(np.unique(codes[treated])), len(np.unique(codes[~treated]))) < 2:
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
