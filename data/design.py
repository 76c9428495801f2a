"""How the rows were sampled and assigned: weights, clusters and an experiment's known propensity."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from .dataset import Dataset
from .encoding.cells import is_typed, read_numbers
from .encoding.labels import codes_among, factorize_labels, listing, tidy
from .errors import InputError

_ROUNDING = 0.005  # of each arm's chance, so that 0.33 three times adds up
_FALSE_ALARMS = 1e-4  # at most this share of true propensities is refused
_MATERIAL = 0.1  # in log odds; a large experiment can prove a smaller slip, which changes little
_SAMPLE_CELLS = 2_000_000


def read_weights(values: pd.Series, arm: np.ndarray, arms: tuple[str, ...]) -> np.ndarray:
    """Sampling weights as given, checked in the rows that are in an arm."""
    weight, used = read_numbers(values), arm >= 0
    for fault, rows in {
        "missing": np.isnan(weight),
        "infinite": np.isinf(weight),
        "negative": weight < 0,
    }.items():
        if (rows := rows & used).any():
            raise InputError(
                f"The weight {values.name!r} is {fault} in {rows.sum():,} rows, first in data row "
                f"{rows.argmax() + 1:,}. Give each row a finite weight; 0 leaves a row out."
            )
    for number, label in enumerate(arms):
        if (arm == number).any() and not weight[arm == number].any():
            raise InputError(
                f"The weight {values.name!r} is 0 in every row of the arm {label!r}, so nothing can be "
                "learnt about it. Correct the weights, or compare other arms."
            )
    return weight


def relative_weights(weight: np.ndarray, observed: np.ndarray, counted: np.ndarray) -> np.ndarray | None:
    """Weights whose mean over the `observed` rows is 1, or None where all that are `counted` are alike."""
    if np.ptp(weight[counted]) == 0:
        return None
    weight = weight / weight[counted].max()  # so that no sum overflows
    return weight / weight[observed].mean()


def read_clusters(values: pd.Series) -> np.ndarray:
    """A code for each id, -1 where it is missing. Ids that differ in anything but spacing are distinct."""
    return pd.factorize(values)[0] if is_typed(values) else factorize_labels(values, tidy)[0]


def number_clusters(codes: np.ndarray, observed: np.ndarray, unobserved: np.ndarray) -> np.ndarray:
    """Numbers in order of appearance; clusters in which no outcome was observed come last."""
    order = np.concatenate([np.flatnonzero(observed), np.flatnonzero(unobserved)])
    numbers = np.full(len(codes), -1, dtype=np.int64)
    numbers[order] = pd.factorize(codes[order])[0]
    return numbers


def read_chances(dataset: Dataset, known: Any) -> np.ndarray:
    """A known propensity, in any form that `prepare` takes, as (rows, arms) for the rows of `dataset`."""
    arms = dataset.schema.arms
    given = _by_label(known, arms, dataset.n_given)
    chances = np.column_stack([_per_row(dataset, values) for values in given.values()])
    numbers = codes_among(pd.Series(list(given), dtype=object), arms)
    absent = [label for number, label in enumerate(arms) if number not in numbers]
    if absent == [arms[0]] and (numbers >= 0).all():
        chances, numbers = np.column_stack([1 - chances.sum(axis=1), chances]), np.r_[0, numbers]
    elif absent or (numbers >= 0).sum() > len(arms):
        raise InputError(
            f"The propensity is given for {listing(given, 20)}, but the arms are {listing(arms, 20)}. "
            "Give it once for each."
        )
    used = chances[:, [numbers.tolist().index(number) for number in range(len(arms))]]
    if not ((used > 0) & (used < 1)).all():
        raise InputError(
            "A known propensity must lie strictly between 0 and 1 for every arm in every row, with none "
            "missing. Rows that could not get every arm cannot be compared: leave them out."
        )
    totals = chances.sum(axis=1)
    if (wrong := ~(np.abs(totals - 1) <= _ROUNDING * chances.shape[1])).any():
        raise InputError(f"The arms' chances add up to {totals[wrong][0]:.4g}. They must add up to 1.")
    # Among the arms compared, each row's chances are conditional on being in one of them.
    totals = used.sum(axis=1, keepdims=True)
    return used / np.where(np.abs(totals - 1) < 1e-12, 1, totals)


def check_chances(dataset: Dataset) -> None:
    """Refuse a known propensity that the arms contradict: overall, where it is high, or along a covariate."""
    parts = [dataset] if dataset.unobserved is None else [dataset, dataset.unobserved]
    arm, chances, weight = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("arm", "propensity", "weights")
    )
    cluster = None if dataset.cluster is None else np.concatenate([part.units for part in parts])
    share = min(1, _SAMPLE_CELLS / len(arm) / dataset.x.shape[1])
    sample = np.random.default_rng(0).random(len(arm)) < share
    x = np.concatenate(
        [part.x[rows] for part, rows in zip(parts, np.split(sample, [len(dataset.y)]), strict=False)]
    )
    features, schema = _bounded(x), dataset.schema
    for number in range(dataset.n_arms - 1, 0 if dataset.n_arms == 2 else -1, -1):
        got, chance, label = arm == number, chances[:, number], schema.arms[number]
        own = np.column_stack([np.ones(len(arm)), _bounded(logit(chance)[:, None])])
        overall, trend = _contradicted(own, got, chance, weight, cluster, dataset.n_arms)
        if overall or trend:
            rows = np.ones(len(arm), dtype=bool) if overall else own[:, 1] > 0
            said, seen = (np.average(values[rows], weights=weight[rows]) for values in (chance, got))
            raise InputError(
                f"The arms contradict the known propensity: {'' if overall else 'where it is highest, '}it "
                f"gives {label!r} a chance of {said:.3g}, but {seen:.3g} of the rows got that arm. Check "
                "that it is not another arm's chance, or leave it out to have it estimated."
            )
        groups = None if cluster is None else cluster[sample]
        along = _contradicted(features, got[sample], chance[sample], weight[sample], groups, dataset.n_arms)
        if along.any():
            names = [column.name for column, block in schema.encoder.blocks() if along[block].any()]
            raise InputError(
                f"The arms contradict the known propensity: beyond what it says, who got {label!r} depends "
                f"on {listing(names)}. Leave it out to have it estimated. If whole groups were assigned "
                "together, name them with --cluster; if those columns came after the treatment, drop them."
            )


def _bounded(x: np.ndarray) -> np.ndarray:
    spread = x.std(axis=0, dtype=float)
    return ((x - x.mean(axis=0, dtype=float)) / np.where(spread > 1e-6, spread, np.inf)).clip(-3, 3)


def _contradicted(
    directions: np.ndarray,
    got: np.ndarray,
    chance: np.ndarray,
    weight: np.ndarray,
    cluster: np.ndarray | None,
    arms: int,
) -> np.ndarray:
    """A score test along each direction h, of S = sum of w h (got - chance).

    Bernstein's inequality, P(|S| > s) <= 2 exp(-s² / 2 (V + M s / 3)) for terms within M and of total
    variance V, holds also for a rare arm, where a normal approximation would not.
    """
    terms = directions * (weight * (got - chance))[:, None]
    score, information = np.abs(terms.sum(axis=0)), weight * chance * (1 - chance)
    variance = (weight * information) @ directions**2
    largest = np.abs(directions * weight[:, None]).max(axis=0)
    if cluster is not None:
        sums = pd.DataFrame(terms).groupby(cluster).sum()
        variance = np.fmax(variance, len(sums) * sums.var().to_numpy())
        largest = np.maximum(largest, (sums - sums.mean()).abs().max().to_numpy())
    limit = np.log(4 * arms * directions.shape[1] / _FALSE_ALARMS)
    material = score > _MATERIAL * (information @ directions**2)
    return material & (score**2 > 2 * limit * (variance + largest * score / 3))


def _by_label(known: Any, arms: tuple[str, ...], rows: int) -> Mapping[Any, Any]:
    if isinstance(known, Mapping) and known:
        return known
    if np.ndim(known) == 0:
        return dict.fromkeys(arms[1:], known)
    if np.ndim(known) == 1 and len(known) != rows and len(known) <= 20:
        known = known if isinstance(known, pd.Series) else pd.Series(list(known))
        labels, parts = known.index, list(known)
    else:
        frame = pd.DataFrame(known)
        labels = frame.columns
        has_index = isinstance(known, pd.DataFrame | pd.Series)
        parts = [column if has_index else column.to_numpy() for _, column in frame.items()]
    if len(parts) == 1 and len(arms) == 2:
        return {arms[1]: parts[0]}
    if not isinstance(labels, pd.RangeIndex):
        numbers = codes_among(pd.Series(labels, dtype=object), arms)
        if (numbers >= 0).any():
            return dict(zip(labels, parts, strict=True))
    if len(parts) != len(arms):
        raise InputError(
            f"The propensity has {len(parts)} values for each row, but there are {len(arms)} arms. "
            f"Give a number or a column for each of {listing(arms, 20)}, in that order."
        )
    return dict(zip(arms, parts, strict=True))


def _per_row(dataset: Dataset, values: Any) -> np.ndarray:
    if np.ndim(values):
        return read_numbers(dataset.from_input_order(values))
    if isinstance(values, str) or not np.isscalar(values):
        raise InputError(f"The propensity must be a number or a column's values, not {values!r}.")
    return np.full(len(dataset.y), values, dtype=float)
