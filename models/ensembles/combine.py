"""Turning members' predictions into the ensemble's."""

import numpy as np

_FENCE = 3.0  # interquartile ranges beyond the quartiles
_MIN_MEMBERS_TO_FENCE = 8


def combine(
    outcomes: np.ndarray, voting: np.ndarray | None = None, reference: int | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Average (rows, arms, members) over the members that `voting` (rows, members) allows, without outliers.

    A member is left out of a row where its control outcome or an effect lies outside Tukey's far fences.
    Returns the means (rows, arms); the variances between members (rows, arms), of the outcomes or of their
    differences from arm `reference`; and the number of members used. NaN where too few members vote.
    """
    control = outcomes[:, 0]
    voting = np.ones(control.shape, bool) if voting is None else voting
    used = voting & _within_fences(control, voting)
    for arm in range(1, outcomes.shape[1]):
        used &= _within_fences(outcomes[:, arm] - control, voting)
    count = used.sum(axis=1)
    values = np.where(used[:, None], outcomes, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        means = centres = values.sum(axis=2, dtype=float) / count[:, None]
        if reference is not None:
            values = values - values[:, [reference]]
            centres = values.sum(axis=2, dtype=float) / count[:, None]
        deviations = (values - centres[..., None].astype(values.dtype)) * used[:, None]
        variances = np.einsum("rkm,rkm->rk", deviations, deviations) / (count[:, None] - 1)
    return means, variances, count


def _within_fences(values: np.ndarray, voting: np.ndarray) -> np.ndarray:
    count = voting.sum(axis=1, keepdims=True)
    ordered = np.sort(np.where(voting, values, np.finfo(values.dtype).max), axis=1)
    last = np.maximum(count - 1, 0)
    low, high = (np.take_along_axis(ordered, rank, axis=1) for rank in (last // 4, last - last // 4))
    reach = _FENCE * (high - low)
    return ((values >= low - reach) & (values <= high + reach)) | (count < _MIN_MEMBERS_TO_FENCE)
