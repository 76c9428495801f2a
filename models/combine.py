"""Turning members' predictions into the ensemble's."""

from dataclasses import dataclass

import numpy as np

_FENCE = 3.0  # interquartile ranges beyond the quartiles
_MIN_MEMBERS_TO_FENCE = 8


@dataclass(frozen=True)
class Prediction:
    outcomes: np.ndarray  # (rows, 2): under control and under treatment
    effect_sd: np.ndarray  # (rows,)

    @property
    def effect(self) -> np.ndarray:
        return self.outcomes[:, 1] - self.outcomes[:, 0]


def combine(
    outcomes: np.ndarray, voting: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Average (rows, 2, members) over the members that `voting` (rows, members) allows, leaving out strays.

    A member is left out of a row where its control outcome or its effect lies far outside the others'.
    Returns the means (rows, 2), the variances between members (rows, 3: control, treated, effect) and
    the number of members used. Both are NaN where too few members vote.
    """
    control, effect = outcomes[:, 0], outcomes[:, 1] - outcomes[:, 0]
    used = np.ones(control.shape, bool) if voting is None else voting
    used = used & _within_fences(control, used) & _within_fences(effect, used)
    count = used.sum(axis=1)
    values = np.where(used[:, None], np.stack([control, outcomes[:, 1], effect], axis=1), 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        means = values.sum(axis=2, dtype=float) / count[:, None]
        deviations = (values - means[..., None].astype(values.dtype)) * used[:, None]
        variances = np.einsum("rkm,rkm->rk", deviations, deviations) / (count[:, None] - 1)
    return means[:, :2], variances, count


def _within_fences(values: np.ndarray, voting: np.ndarray) -> np.ndarray:
    count = voting.sum(axis=1, keepdims=True)
    ordered = np.sort(np.where(voting, values, np.finfo(values.dtype).max), axis=1)
    last = np.maximum(count - 1, 0)
    low, high = (np.take_along_axis(ordered, rank, axis=1) for rank in (last // 4, last - last // 4))
    reach = _FENCE * (high - low)
    return ((values >= low - reach) & (values <= high + reach)) | (count < _MIN_MEMBERS_TO_FENCE)
