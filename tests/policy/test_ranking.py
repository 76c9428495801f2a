import numpy as np
import pytest

from starnet.models.policy.estimates import Sample
from starnet.models.policy.ranking import Ranking, calibration

ROW = np.arange(600)
FIRST = np.sin(ROW * 1.7)
SECOND = ROW * 7 % 5 + FIRST.round()  # heavily tied
EFFECT = 2 + FIRST + 3 * np.cos(ROW * ROW * 0.37) + np.sin(ROW // 3)
WEIGHTS = 1 + ROW % 4
# From benchmarks/rate.R on these rows, with grf 2.6.1 and 2,000 bootstraps: first, second, difference.
GRF = {
    "qini": ([0.1980840318303584, 0.0501119143703179, 0.1479721174600405], [0.02969, 0.02891, 0.03153]),
    "autoc": ([0.5977124077114089, 0.2239546331985557, 0.3737577745128532], [0.09763, 0.10106, 0.10872]),
}


def sample_of(weights, units):
    halves = np.full((len(units), 2), 0.5)
    return Sample(
        np.arange(len(units)), halves, weights / weights.sum(), units, units.max(), halves, np.zeros(2)
    )


@pytest.mark.parametrize("metric", GRF)
def test_the_estimates_are_grfs_with_ties_weights_and_clusters(metric):
    sample = sample_of(WEIGHTS, ROW // 3)
    first, second = (getattr(Ranking(scores, EFFECT, sample), metric)() for scores in (FIRST, SECOND))
    table = sample.table({"first": first, "second": second, "difference": first.less(second)}.items())
    np.testing.assert_allclose(table["estimate"], GRF[metric][0], rtol=1e-12)
    np.testing.assert_allclose(table["standard_error"], GRF[metric][1], rtol=0.05)


@pytest.mark.parametrize("slope", [0, 3])
def test_intervals_cover_the_truth_also_when_the_effect_is_constant(slope):
    rng, sample, covered = np.random.default_rng(0), sample_of(np.ones(1000), np.arange(1000)), []
    for _ in range(300):
        x = rng.random(1000)
        ranking = Ranking(x, 5 + slope * x + rng.normal(size=1000), sample)
        top = ranking.gain_curve().loc[0.3]
        found = [sample.estimate(ranking.qini()), sample.estimate(ranking.autoc()), top]
        truths = slope / 12, slope / 4, 0.3 * (5 + 0.85 * slope)
        covered.append([one.low < truth < one.high for one, truth in zip(found, truths, strict=True)])
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.03)


def test_a_score_that_never_varies_ranks_exactly_as_chance_does():
    sample = sample_of(WEIGHTS, ROW)
    ranking = Ranking(np.ones(600), EFFECT, sample)
    assert sample.estimate(ranking.qini()) == sample.estimate(ranking.autoc()) == (0, 0, 0, 0)
    curve = ranking.gain_curve()["estimate"]
    np.testing.assert_allclose(curve, curve.index * np.average(EFFECT, weights=WEIGHTS))
    assert calibration(np.ones(600), np.array([-1, 1]), sample)["rows"].tolist() == [600]
