"""How well scores rank rows by their effect: the rank-weighted average treatment effect (RATE).

    TOC(q) = the mean effect in the top share q, less the mean effect
    AUTOC = ∫ TOC(q) dq        Qini = ∫ q TOC(q) dq

Tied rows share their mean effect. Errors come from the influence function, with the ranks as estimated.
Source: Yadlowsky et al. (2021), as set out in the manual of grf's `rank_average_treatment_effect`.
"""

import numpy as np
import pandas as pd

from .estimates import Estimate, Sample, Statistic

SHARES = np.linspace(0.05, 1, 20).round(2)
_GROUPS = 5
_WINDOW = 0.05  # the shares either side of a cut over which the effect at the cut is averaged


class Ranking:
    """Rows in order of `priorities`, highest first, with their doubly robust `effects`."""

    def __init__(self, priorities: np.ndarray, effects: np.ndarray, sample: Sample) -> None:
        self._sample, self._order = sample, np.argsort(-priorities, kind="stable")
        self._weights, self._effects = sample.weights[self._order], effects[self._order]
        ordered = priorities[self._order]
        self._ties = np.cumsum(np.r_[False, ordered[1:] != ordered[:-1]])
        self._tie_weights = np.bincount(self._ties, self._weights)
        self._shares = np.cumsum(self._weights)

    def qini(self) -> Statistic:
        return self._rate(self._shares)

    def autoc(self) -> Statistic:
        return self._rate(np.ones(len(self._shares)))

    def gain_curve(self) -> pd.DataFrame:
        """By share treated, the gain for each row of the table from treating those with the top priority."""
        edges = np.r_[0, np.cumsum(self._tie_weights)]
        totals = np.r_[0, np.cumsum(np.bincount(self._ties, self._weights * self._effects))]
        points = []
        for share in SHARES:
            treated = ((share - edges[:-1]) / self._tie_weights).clip(0, 1)[self._ties]
            window = np.clip([share - _WINDOW, share + _WINDOW], 0, 1)
            at_cut = np.diff(np.interp(window, edges, totals))[0] / np.ptp(window)
            gain = float(self._weights @ (treated * self._effects))
            points.append(self._sample.estimate(self._statistic(gain, treated * (self._effects - at_cut))))
        return pd.DataFrame(points, pd.Index(SHARES, name="share"), Estimate._fields)

    def _rate(self, emphasis: np.ndarray) -> Statistic:
        """The mean over rows of `emphasis` times the TOC, which is a weighted mean of their effects."""
        weights, density = self._weights, emphasis / self._shares
        centred = self._effects - weights @ self._effects
        loadings = self._among_ties(_from_here_on(weights * density)) - weights @ emphasis
        # A row also pushes those after it down the ranking.
        displaced = self._among_ties(_from_here_on(weights * density * self._among_ties(centred)))
        return self._statistic(float(weights @ (loadings * centred)), loadings * centred - displaced)

    def _among_ties(self, values: np.ndarray) -> np.ndarray:
        return (np.bincount(self._ties, self._weights * values) / self._tie_weights)[self._ties]

    def _statistic(self, value: float, derivatives: np.ndarray) -> Statistic:
        influence = np.empty(len(derivatives))
        influence[self._order] = self._weights * (derivatives - self._weights @ derivatives)
        if len(self._tie_weights) == 1 and abs(value) < 1e-12 * np.abs(self._effects).max():
            value, influence = 0.0, 0 * influence  # exactly, where only rounding could say otherwise
        return Statistic(value, influence)


def calibration(predicted: np.ndarray, contrasts: np.ndarray, sample: Sample) -> pd.DataFrame:
    """For each fifth of the rows by predicted effect, lowest first: the prediction and the measurement.

    `contrasts` is 1 for the arm and -1 for the control, by arm or by row and arm.
    """
    places = np.arange(1, _GROUPS) / _GROUPS
    cuts = np.quantile(predicted, places, weights=sample.weights, method="inverted_cdf")
    groups = np.searchsorted(cuts, predicted)
    records = [
        (
            among.sum(),
            np.average(predicted, weights=sample.weights * among),
            *sample.estimate(sample.mean(sample.scores, contrasts, among)),
        )
        for among in (groups == group for group in np.unique(groups))
    ]
    index = pd.RangeIndex(1, len(records) + 1, name="group")
    return pd.DataFrame(records, index, ["rows", "predicted", *Estimate._fields])


def _from_here_on(values: np.ndarray) -> np.ndarray:
    return np.cumsum(values[::-1])[::-1]
