"""From arrays or DataFrames to a checked, encoded `Dataset`: the one way in for every kind of data."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .dataset import Dataset, Holdout, count_by_arm
from .design import (
    check_chances,
    number_clusters,
    read_chances,
    read_clusters,
    read_weights,
    relative_weights,
)
from .duplicates import with_copies_clustered
from .encoding.cells import read_numbers
from .encoding.columns import CategoryColumn
from .encoding.encoder import Encoder, as_frame, column_names
from .encoding.labels import codes_among, find_name, listing
from .errors import DataWarning, InputError
from .roles import read_arms, read_outcome
from .schema import Schema
from .screening import screen_covariates, screen_outcome

MIN_ARM_ROWS = 2
MIN_UNOBSERVED_ROWS = 10  # the usual fewest events for a logistic model


class _Rows(NamedTuple):
    """What becomes of each row given. Every array covers them all."""

    y: np.ndarray
    arm: np.ndarray
    cluster: np.ndarray | None
    weight: np.ndarray | None
    observed: np.ndarray
    unobserved: np.ndarray
    notes: list[str]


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
    sample_weight: Any = None,
    test: tuple[Any, Any] | None = None,
    source: str = "table",
    realisation: int | None = None,
    simulated: bool = False,
    screen: bool = True,
    accept: Collection[str] = (),
) -> Dataset:
    """Check and encode a table. Rows that are dropped, or lack the outcome, give a `DataWarning`.

    X: (rows, covariates), as an array, a sparse matrix or a DataFrame.
    y, treatment, cluster: one value a row.
    control: the arm that the others are compared with, where that is not evident.
    treated: one arm to compare with the control. By default, all are.
    event: the level of a two-level outcome that counts as 1.
    propensity: an experiment's known chances. One number, or with two arms one a row, is the chance of
        treatment. Otherwise give each arm a number or a column: by its label, or in order, the control first.
    sample_weight: sampling weights, one a row.
    test: (X_test, true effects), or (X_test, a dict of arrays that test metrics need).
    screen: refuse identifiers, covariates that give away the outcome or the treatment, and wild outcomes,
        and count a row and its copies as one unit.
    accept: covariates, or the outcome, to let through that screening. An array's are "x0", "x1"... "outcome".
    """
    frame = as_frame(X)
    given = _aligned(X, len(frame), outcome=y, treatment=treatment, cluster=cluster, weight=sample_weight)
    arms, outcome = read_arms(given["treatment"], control, treated), read_outcome(given["outcome"], event)
    rows = _sort_rows(given, arms, codes_among(given["treatment"], arms), outcome.y)
    if not outcome.event_is_evident:
        rows.notes.append(
            f"The outcome's rarer level, {outcome.levels[1]!r}, counts as 1; --event names the other."
        )
    used = _subset(frame, rows.observed)
    binary = bool(np.isin(outcome.y[rows.observed], (0, 1)).all())
    schema = Schema(
        Encoder.learn(used),
        binary,
        outcome=str(given["outcome"].name),
        treatment=str(given["treatment"].name),
        arms=arms,
        event=outcome.levels[1] if binary else None,
        non_event=outcome.levels[0] if binary else None,
        cluster=None if rows.cluster is None else str(given["cluster"].name),
        weight=None if rows.weight is None else str(given["weight"].name),
        accepted=_accepted(accept, [*column_names(frame), str(given["outcome"].name)]),
    )
    dataset = _encoded(schema, _index(X, y, treatment), frame, used, rows, propensity)
    if screen:
        if schema.outcome not in schema.accepted:
            screen_outcome(dataset)
        screen_covariates(dataset, used)
        dataset = with_copies_clustered(dataset)
    _warn(dataset)
    return replace(
        dataset,
        test=None if test is None else holdout(schema, test),
        source=source,
        realisation=realisation,
        simulated=simulated,
        notes=(*dataset.notes, *_encoding_notes(schema.encoder)),
    )


def prepare_new(
    schema: Schema,
    X: Any,
    y: Any,
    treatment: Any,
    *,
    cluster: Any = None,
    propensity: Any = None,
    sample_weight: Any = None,
) -> Dataset:
    """New rows with their treatment and outcome, encoded as `schema`'s own were. See `prepare`."""
    frame = schema.encoder.frame(X)
    given = _aligned(X, len(frame), outcome=y, treatment=treatment, cluster=cluster, weight=sample_weight)
    arm, outcomes = schema.encode_arms(given["treatment"]), schema.encode_outcome(given["outcome"])
    rows = _sort_rows(given, schema.arms, arm, outcomes)
    dataset = _encoded(
        schema, _index(X, y, treatment), frame, _subset(frame, rows.observed), rows, propensity
    )
    if schema.outcome not in schema.accepted:
        screen_outcome(dataset, codes_only=True)
    dataset = with_copies_clustered(dataset)
    _warn(dataset)
    return dataset


def with_propensity(dataset: Dataset, known: Any) -> Dataset:
    """The dataset with an experiment's known chances, in any form that `prepare` takes."""
    lost = dataset.unobserved
    dataset = replace(
        dataset,
        propensity=read_chances(dataset, known),
        unobserved=lost and replace(lost, propensity=read_chances(lost, known)),
    )
    check_chances(dataset)
    return dataset


def _encoded(
    schema: Schema, index: Any, frame: pd.DataFrame, used: pd.DataFrame, rows: _Rows, propensity: Any
) -> Dataset:
    """`frame` holds all the rows given, and `used` those that are observed."""

    def part(x: np.ndarray, chosen: np.ndarray) -> Dataset:
        return Dataset(
            x,
            rows.y[chosen],
            rows.arm[chosen].astype(np.int8),
            schema,
            cluster=None if rows.cluster is None else rows.cluster[chosen],
            weight=None if rows.weight is None else rows.weight[chosen],
            kept=None if chosen.all() else chosen,
            index=None if index is None else index[chosen],
        )

    dataset = replace(part(schema.encode(used), rows.observed), notes=tuple(rows.notes))
    if rows.unobserved.any():
        x, remarks = schema.encoder.encode(frame[rows.unobserved])
        notes = (*dataset.notes, *(f"Among the rows with no outcome, {remark}" for remark in remarks))
        dataset = replace(dataset, unobserved=part(x, rows.unobserved), notes=notes)
    return dataset if propensity is None else with_propensity(dataset, propensity)


def _accepted(accept: Collection[str], columns: list[str]) -> tuple[str, ...]:
    columns = list(dict.fromkeys(columns))
    names = [accept] if isinstance(accept, str) else accept
    return tuple(columns[find_name(str(name), columns, "covariate or outcome")] for name in names)


def _warn(dataset: Dataset) -> None:
    for note in (*dataset.describe_unobserved(), *dataset.notes):
        warnings.warn(note, DataWarning, stacklevel=3)


def _index(*given: Any) -> pd.Index | None:
    return next((values.index for values in given if isinstance(values, pd.DataFrame | pd.Series)), None)


def _subset(frame: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    return frame if rows.all() else frame[rows]


def _aligned(X: Any, rows: int, **vectors: Any) -> dict[str, pd.Series]:
    """Each vector as a named Series, once lengths and indexes agree with X and with each other."""
    indexes = {"X": X.index} if isinstance(X, pd.DataFrame | pd.Series) else {}
    aligned = {}
    for role, values in vectors.items():
        if values is None and role in ("cluster", "weight"):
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
    if values is None or isinstance(values, str):
        raise InputError(
            f"The {role} is {values!r}. Give its values, one a row, such as a DataFrame's column."
        )
    shape = np.shape(values)
    if len(shape) == 2 and shape[1] == 1:
        return pd.Series(np.asarray(values)[:, 0])
    if len(shape) != 1:
        raise InputError(f"The {role} needs one value a row, but has the shape {shape}.")
    return pd.Series(values)


def _sort_rows(given: dict[str, pd.Series], arms: tuple[str, ...], arm: np.ndarray, y: np.ndarray) -> _Rows:
    cluster = read_clusters(given["cluster"]) if "cluster" in given else None
    weight = read_weights(given["weight"], arm, arms) if "weight" in given else None
    reasons = {
        "in other arms": arm < -1,
        "with no treatment": arm == -1,
        "with no cluster": cluster is not None and cluster < 0,
        "with a weight of 0": weight is not None and weight == 0,
    }
    counted, notes = np.ones(len(y), dtype=bool), []
    for reason, rows in reasons.items():
        if dropped := (counted & rows).sum():
            notes.append(f"Dropped {dropped:,} rows {reason}.")
            counted &= ~rows
    observed, unobserved = counted & ~np.isnan(y), counted & np.isnan(y)
    _check_arms(given, arms, arm[observed], None if cluster is None else cluster[observed], notes)
    if np.ptp(y[observed]) == 0:
        raise InputError(
            f"Outcome {given['outcome'].name!r} is constant, so there is no effect to estimate. "
            "Check the column."
        )
    if 0 < unobserved.sum() < MIN_UNOBSERVED_ROWS:
        notes.append(
            f"Dropped {unobserved.sum():,} rows with no outcome ({count_by_arm(arm[unobserved], arms)}): "
            "too few to model who lacks one."
        )
        counted, unobserved = observed, np.zeros_like(observed)
    return _Rows(
        y,
        arm,
        None if cluster is None else number_clusters(cluster, observed, unobserved),
        None if weight is None else relative_weights(weight, observed, counted),
        observed,
        unobserved,
        notes,
    )


def _check_arms(
    given: dict[str, pd.Series],
    arms: tuple[str, ...],
    arm: np.ndarray,
    cluster: np.ndarray | None,
    notes: list[str],
) -> None:
    advice = " If that level is no arm, name it in --missing, or name one arm in --treated." * (len(arms) > 2)
    for number, label in enumerate(arms):
        if (count := (arm == number).sum()) < MIN_ARM_ROWS:
            problem = (
                f"The arm {label!r} has {count} rows with an outcome. Each needs at least {MIN_ARM_ROWS}."
            )
            raise InputError(" ".join([problem + advice, *notes]))
        if cluster is not None and np.ptp(cluster[arm == number]) == 0:
            raise InputError(
                f"The arm {label!r} lies within one cluster of {given['cluster'].name!r}. "
                "Each needs at least two."
            )


def holdout(schema: Schema, test: tuple[Any, Any]) -> Holdout:
    if not isinstance(test, tuple | list) or len(test) != 2:
        raise InputError("test needs two parts: (X_test, true_effect).")
    X, truth = test
    x = schema.encode(X)
    if isinstance(truth, Mapping):
        arrays = {name: np.asarray(values) for name, values in truth.items()}
        if others := [name for name, array in arrays.items() if array.dtype.kind not in "biuf"]:
            raise InputError(
                f"In test, {others[0]!r} is not an array of numbers. Convert it with .astype(float)."
            )
        return Holdout(x, arrays)
    effect = read_numbers(_aligned(X, len(x), **{"true effect": truth})["true effect"])
    if not len(effect) or not np.isfinite(effect).all():
        raise InputError(
            "The true effect must be a finite number in every test row. Fill or drop the others."
        )
    return Holdout(x, {"effect": effect})


def _encoding_notes(encoder: Encoder) -> list[str]:
    findings = {
        "Left out, as they never vary": list(encoder.constant),
        "Missing values are marked and filled with the median in": [
            column.name for column in encoder.columns if getattr(column, "has_missing", False)
        ],
        "Read as categories": [
            column.name for column in encoder.columns if isinstance(column, CategoryColumn)
        ],
    }
    return [f"{finding}: {listing(names)}." for finding, names in findings.items() if names]
