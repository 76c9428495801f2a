"""Finding covariates that give the outcome or the treatment away, exactly or in all but a few rows.

Each search runs on a sample of bounded size, so its cost does not grow with the table.
"""

from collections.abc import Collection

import numpy as np
from scipy.linalg import orth
from scipy.stats import rankdata

from .dataset import Dataset
from .encoding.columns import CategoryColumn, Column, NumberColumn

MIN_ROWS = 30
_SAMPLE_ROWS, _SAMPLE_CELLS = 5_000, 2_000_000
_MAX_FEATURES, _MAX_TERMS = 1_000, 12
_EXACT = 1e-3  # residual, as a share of the outcome's spread: room for rounding in the file
_NEARLY = 0.05  # of the smaller class, or of the outcome's spread
_EXCEPTIONS = 0.03  # the share of rows in which a rule for a continuous outcome may fail
_KNOTS = np.linspace(-1.75, 1.6, 12)  # over standardised ranks
_ENOUGH_OVERLAP = 25  # rows that a covariate misplaces, from which the arms can be compared on it


def giving_outcome(dataset: Dataset, skipped: Collection[str]) -> tuple[list[str], bool]:
    """The covariates that give the outcome away, and whether they do so exactly."""
    y, named = dataset.y, dataset.schema.encoder.by_name
    blocks = _blocks(dataset, skipped)
    if ((y == y.min()) | (y == y.max())).all():
        errors = _separating(dataset, blocks, np.arange(len(y)), y == y.max(), np.inf)
        if errors:
            return list(errors), not any(errors.values())
    rows = _sample(np.arange(len(y)), _sample_size(dataset))
    # Without names, a formula is more likely a noiseless simulation than a mistake.
    if named and (found := _determining(dataset, blocks, rows))[0]:
        return found
    return _copies(dataset, blocks, rows, any_units=named), False


def giving_treatment(dataset: Dataset, skipped: Collection[str]) -> list[str]:
    """The covariates on which some arm and the control hardly overlap."""
    blocks = _blocks(dataset, skipped)
    names: dict[str, int] = {}
    for arm in range(1, dataset.n_arms):
        rows = np.flatnonzero((dataset.arm == 0) | (dataset.arm == arm))
        names |= _separating(dataset, blocks, rows, dataset.arm[rows] == arm, _ENOUGH_OVERLAP)
    return list(names)


def _blocks(dataset: Dataset, skipped: Collection[str]) -> list[tuple[Column, slice]]:
    return [
        (column, block) for column, block in dataset.schema.encoder.blocks() if column.name not in skipped
    ]


def _sample_size(dataset: Dataset) -> int:
    return int(np.clip(_SAMPLE_CELLS // dataset.x.shape[1], 200, _SAMPLE_ROWS))


def _sample(rows: np.ndarray, size: int) -> np.ndarray:
    return rows if len(rows) <= size else np.random.default_rng(0).choice(rows, size, replace=False)


def _separating(
    dataset: Dataset, blocks: list[tuple[Column, slice]], rows: np.ndarray, flag: np.ndarray, most: float
) -> dict[str, int]:
    """The covariates that nearly give `flag`, each with the number of `rows` that it misplaces."""
    if dataset.cluster is not None:
        cluster = dataset.cluster[rows]
        if not np.isin(cluster[flag], cluster[~flag]).any():  # then each cluster is one observation of it
            first = np.unique(cluster, return_index=True)[1]
            rows, flag = rows[first], flag[first]
    smaller = min(flag.sum(), (~flag).sum())
    if smaller < MIN_ROWS / 2:
        return {}
    each = min(smaller, _sample_size(dataset) // 2)
    few = np.concatenate([_sample(np.flatnonzero(flag == side), each) for side in (False, True)])
    x = dataset.x[rows[few]]
    by_threshold = _threshold_errors(x, flag[few])
    found = {}
    for column, block in blocks:
        rough = _errors(column, x[:, block], flag[few]) if _has_levels(column) else by_threshold[block].min()
        if rough <= 0.4 * each:
            errors = _errors(column, dataset.x[rows, block], flag)
            # Among few rows, strong confounding would come this close by chance.
            if errors <= min(_NEARLY * (smaller - MIN_ROWS / 2), most):
                found[column.name] = errors
    return found


def _has_levels(column: Column) -> bool:
    return isinstance(column, CategoryColumn) and len(column.levels) > 2


def _errors(column: Column, features: np.ndarray, flag: np.ndarray) -> int:
    if not _has_levels(column):
        return int(_threshold_errors(features, flag).min())
    yes, no = (
        np.bincount(features[flag == side].argmax(axis=1), minlength=features.shape[1]) for side in (1, 0)
    )
    # A level's only row says nothing of the level, so it is misplaced unless it is of the larger class.
    alone = (yes + no == 1) * (yes if flag.mean() < 0.5 else no)
    return int((np.minimum(yes, no) + alone).sum())


def _threshold_errors(x: np.ndarray, flag: np.ndarray) -> np.ndarray:
    """For each feature, the fewest rows that one threshold puts on the wrong side."""
    order = np.argsort(x, axis=0)
    # The errors of "flagged above, not flagged below", were the threshold just after each row.
    errors = (~flag).sum() + np.cumsum(np.where(flag, 1, -1)[order], axis=0)[:-1]
    is_cut = np.diff(np.take_along_axis(x, order, axis=0), axis=0) > 0
    return np.minimum(errors, len(flag) - errors).min(axis=0, where=is_cut, initial=len(flag))


def _copies(
    dataset: Dataset, blocks: list[tuple[Column, slice]], rows: np.ndarray, any_units: bool
) -> list[str]:
    """Covariates that are a continuous outcome over again: rounded, transformed, or with a few changes."""
    y, x, arm = dataset.y[rows], dataset.x[rows], dataset.arm[rows]
    varying = _varying(y)
    if dataset.schema.binary or varying < MIN_ROWS:
        return []
    ranks = _standardised(rankdata(y))
    all_ranks = _standardised(rankdata(x, axis=0))
    correlation = ranks @ all_ranks / len(y)
    names = []
    for column, block in blocks:
        if abs(correlation[block.start]) < 0.8 or not isinstance(column, NumberColumn):
            continue
        numbers = x[:, block.start].astype(float) * column.scale + column.centre
        own = all_ranks[:, [block.start]]
        if any_units:
            agree = _typical(_residual(ranks, own), varying)
            close = _residual(ranks[agree], own[agree]).std() < _NEARLY * ranks[agree].std()
        else:
            agree = _typical(y - numbers, varying)
            close = np.abs(y - numbers)[agree].mean() < _NEARLY * np.abs(y - np.median(y))[agree].mean()
        curve = np.column_stack([numbers, np.maximum(own - _KNOTS, 0)])
        if close and not _shows_effect(_residual(y[agree], curve[agree]), arm[agree]):
            names.append(column.name)
    return names


def _determining(
    dataset: Dataset, blocks: list[tuple[Column, slice]], rows: np.ndarray
) -> tuple[list[str], bool]:
    """Covariates of which the outcome is a sum or difference, or a product or ratio, and whether always."""
    if dataset.x.shape[1] > _MAX_FEATURES:
        return [], False
    y, arm, features = dataset.y[rows], dataset.arm[rows], dataset.x[rows].astype(float)
    x, logs, absent = np.zeros(features.shape), np.zeros(features.shape), np.zeros(features.shape, bool)
    for column, block in blocks:
        x[:, block] = features[:, block]
        if isinstance(column, NumberColumn) and not column.is_date:
            numbers = column.decode(x[:, block]).to_numpy()
            absent[:, block.start] = np.isnan(numbers)
            np.log(numbers, out=logs[:, block.start], where=numbers > 0)
    used, always = _exact_terms(x, y, arm, absent)
    if not used.any():
        positive = y > 0
        used, always = _exact_terms(logs[positive], np.log(y[positive]), arm[positive], absent[positive])
    return [column.name for column, block in blocks if used[block].any()], always


def _exact_terms(
    x: np.ndarray, y: np.ndarray, arm: np.ndarray, absent: np.ndarray
) -> tuple[np.ndarray, bool]:
    """The features of an exact linear fit, chosen greedily to keep them few, and whether no row fails."""
    chosen: list[int] = []
    rows, used = np.arange(len(y)), np.zeros(x.shape[1], dtype=bool)
    lengths_at_first = np.linalg.norm(x, axis=0)
    while True:
        if len(rows) < max(MIN_ROWS, len(y) // 4) or np.ptp(y[rows]) == 0:
            return used, False
        if (fitting := _rows_that_fit(x[:, chosen][rows], y[rows])) is not None:
            break
        residual, others = (_residual(values, x[:, chosen][rows]) for values in (y[rows], x[rows]))
        lengths = np.linalg.norm(others, axis=0)
        useful = lengths > 1e-6 * lengths_at_first
        if len(chosen) == _MAX_TERMS or not useful.any():
            return used, False
        chosen.append(int(np.argmax(np.abs(residual @ others) / np.where(useful, lengths, np.inf))))
        rows = rows[~absent[rows, chosen[-1]]]
    always = len(fitting) == len(rows)
    # A formula that fails mostly in one arm, or leaves a little in every row, may leave the effect itself.
    residual = _residual(y[rows], x[:, chosen][rows])
    if residual.std() > 1e-6 * y.std() and _shows_effect(residual, arm[rows]):
        return used, False
    rows = rows[fitting]
    terms = x[:, chosen][rows] - x[:, chosen][rows].mean(axis=0)
    sizes = np.abs(np.linalg.lstsq(terms, y[rows] - y[rows].mean())[0]) * terms.std(axis=0)
    used[np.array(chosen)[sizes > _EXACT * y[rows].std()]] = True
    return used, always


def _rows_that_fit(x: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    """The rows in which `y` is linear in `x`, if that is all but a few. Least trimmed squares."""
    rows, varying = np.arange(len(y)), _varying(y)
    design = np.column_stack([np.ones(len(y)), x])
    for _ in range(4):
        residual = y - design @ np.linalg.lstsq(design[rows], y[rows])[0]
        if residual[rows].std() < _EXACT * y[rows].std():
            return rows
        rows = _typical(residual, varying)
    return None


def _varying(y: np.ndarray) -> int:
    """The rows that are not at the commonest value, which alone inform on an outcome that is mostly zero."""
    return len(y) - int(np.unique(y, return_counts=True)[1].max())


def _typical(residual: np.ndarray, varying: int) -> np.ndarray:
    return np.argsort(np.abs(residual - np.median(residual)))[: len(residual) - int(_EXCEPTIONS * varying)]


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-12)


def _residual(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    basis = orth(np.column_stack([np.ones(len(y)), _standardised(x)]), rcond=1e-9)
    return y - basis @ (basis.T @ y)


def _shows_effect(residual: np.ndarray, arm: np.ndarray) -> bool:
    """Whether some arm's mean residual is four standard errors from the others'."""
    if residual.std() == 0:
        return False
    contrasts = _standardised((arm[:, None] == np.unique(arm)).astype(float))
    return bool((np.abs(residual @ contrasts) > 4 * residual.std() * np.sqrt(len(arm))).any())
