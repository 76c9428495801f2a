import numpy as np
import pytest

from starnet.models.agreement import pearson, regret, spearman


def test_correlations_of_a_worked_case():
    x, y = np.array([1, 2, 3, 4, 5]), np.array([2, 1, 4, 3, 50])
    assert pearson(x, y).r == pytest.approx(98 / np.sqrt(10 * 1810))
    assert spearman(x, y).r == pytest.approx(1 - 6 * 4 / (5 * 24))


@pytest.mark.parametrize(("method", "truth"), [(pearson, -0.7), (spearman, 6 / np.pi * np.arcsin(-0.7 / 2))])
def test_intervals_cover_the_true_correlation(method, truth):
    samples = np.random.default_rng(0).multivariate_normal([0, 0], [[1, -0.7], [-0.7, 1]], (400, 40))
    intervals = [method(*sample.T) for sample in samples]
    assert 0.92 <= np.mean([low <= truth <= high for _, low, high in intervals]) <= 0.98


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", [pearson, spearman])
def test_degenerate_series(method):
    assert np.isnan(method(np.arange(3), np.arange(3))).all()
    assert np.isnan(method(np.arange(9), np.ones(9))).all()
    assert method(np.arange(9), -np.arange(9)) == pytest.approx((-1, -1, -1))


def test_regret_respects_the_direction():
    results = np.array([1.0, 2.0, 5.0])
    assert (regret(2.0, results, higher_is_better=False), regret(2.0, results, higher_is_better=True)) == (
        1,
        3,
    )
