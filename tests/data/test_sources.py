import os
import zipfile

import numpy as np
import pytest

from starnet.data.errors import InputError
from starnet.data.sources.registry import SOURCES, load_source
from starnet.data.sources.simulators import CONFOUNDED, FAMILIES, simulate, simulate_table
from starnet.models.metrics import holdout_metrics

real_data = pytest.mark.skipif(not os.environ.get("STARNET_DATA"), reason="STARNET_DATA is not set")


@real_data
@pytest.mark.parametrize(
    ("name", "train", "test", "binary", "metrics"),
    [
        ("ihdp", (672, 25), 75, False, {"pehe", "ate_error"}),
        ("jobs", (2570, 17), 642, True, {"att_error", "policy_risk"}),
        ("twins", (9587, 74), 2397, True, {"pehe", "ate_error", "auc"}),
        ("acic2016", (4321, 82), 481, False, {"pehe", "ate_error"}),
    ],
)
def test_benchmarks_have_their_published_shapes_and_metrics(name, train, test, binary, metrics):
    dataset = load_source(name, SOURCES[name].realisations)
    assert (dataset.x.shape, len(dataset.test.x), dataset.schema.binary) == (train, test, binary)
    assert set(holdout_metrics(np.zeros((test, 2)), dataset.test)) == metrics
    assert not dataset.simulated


@real_data
def test_ihdp_counts_from_one_and_its_truth_is_noiseless():
    first = np.loadtxt(f"{os.environ['STARNET_DATA']}/ihdp/ihdp_npci_1.csv", delimiter=",")
    effects = load_source("ihdp", 1).test.truth["effect"]
    assert np.abs(effects[:, None] - (first[:, 4] - first[:, 3])).min(axis=1).max() < 1e-6


@real_data
def test_treating_everyone_has_the_known_risk_on_jobs():
    holdouts = [load_source("jobs", split).test for split in range(1, 11)]
    risks = [holdout_metrics(np.tile([0, 1], (642, 1)), test)["policy_risk"] for test in holdouts]
    assert np.mean(risks) == pytest.approx(0.226, abs=5e-4)


@real_data
def test_twins_covariates_hold_nothing_that_follows_from_the_treatment():
    names = set(load_source("twins").schema.encoder.names)
    assert "csex" in names
    assert not names & {"T", "y0", "y1", "yf", "y_cf", "Propensity", "bord", "Unnamed: 0"}


@real_data
def test_acic_instance_two_has_a_constant_effect():
    assert load_source("acic2016", 2).test.truth["effect"].std() < 1e-6


@pytest.mark.parametrize("packed", [True, False])
def test_news_is_read_from_its_archive_or_unpacked(tmp_path, monkeypatch, packed):
    counts = np.random.default_rng(0).poisson(1, (20, 4))
    entries = [f"{row + 1},{column + 1},{counts[row, column]}" for row, column in np.argwhere(counts)]
    stem = "topic_doc_mean_n5000_k3477_seed_3.csv"
    files = {
        f"{stem}.x": "\n".join(["20,4,0", *entries]),
        f"{stem}.y": "\n".join(f"{row % 2},{row / 2},-1,1,{2 + row}" for row in range(20)),
    }
    (folder := tmp_path / "news").mkdir()
    for name, text in files.items():
        if packed:
            with zipfile.ZipFile(folder / "NEWS_csv.zip", "a") as archive:
                archive.writestr(f"csv/{name}", text)
        else:
            (folder / name).write_text(text)
    monkeypatch.setenv("STARNET_DATA", str(tmp_path))

    np.testing.assert_array_equal(SOURCES["news"].read(3).test_x.toarray(), counts[[0, 10]])
    dataset = load_source("news", 3)
    assert dataset.x.shape == (18, 4)
    assert (dataset.y[:2].tolist(), dataset.treated[:2].tolist()) == ([0.5, 1.0], [True, False])
    assert dataset.test.truth["effect"].tolist() == [1, 11]


def test_a_damaged_file_is_named(tmp_path, monkeypatch):
    (tmp_path / "ihdp").mkdir()
    (tmp_path / "ihdp" / "ihdp_npci_1-100.train.npz").write_text("<html>Not found</html>")
    monkeypatch.setenv("STARNET_DATA", str(tmp_path))
    with pytest.raises(InputError, match="not IHDP as published"):
        load_source("ihdp")


@pytest.mark.parametrize(
    ("name", "realisation", "message"),
    [
        ("ihdp", 0, "1 to 100"),
        ("ihdp", 101, "1 to 100"),
        ("jobs", 1.5, "1 to 10"),
        ("idhp", 1, "Choose from"),
    ],
)
def test_unknown_sources_and_realisations_are_refused(name, realisation, message):
    with pytest.raises(InputError, match=message):
        load_source(name, realisation)


def test_demo_is_seeded_and_labelled_as_simulated():
    first, again, second = (load_source("demo", seed) for seed in (1, 1, 2))
    assert first.simulated
    assert first.fingerprint() == again.fingerprint() != second.fingerprint()


def test_the_news_stand_in_is_sparse_and_of_news_size():
    split = SOURCES["news-sim"].read(1)
    assert (split.x.shape, split.test_x.shape) == ((4500, 3477), (500, 3477))
    assert split.x.nnz < 0.1 * 4500 * 3477
    assert 0.42 < split.treated.mean() < 0.56
    assert SOURCES["news-sim"].simulated


@pytest.mark.parametrize("family", FAMILIES)
def test_simulators_are_seeded_and_of_the_size_asked_for(family):
    dataset = simulate(family, rows=200, columns=7, seed=3, test_rows=50)
    assert (dataset.x.shape, dataset.test.x.shape, dataset.simulated) == ((200, 7), (50, 7), True)
    assert dataset.fingerprint() == simulate(family, rows=200, columns=7, seed=3, test_rows=50).fingerprint()


@pytest.mark.parametrize("family", CONFOUNDED)
def test_confounding_misleads_a_naive_comparison_but_not_the_true_weights(family):
    table = simulate_table(family, rows=200_000, seed=1)
    chance = FAMILIES[family](np.random.default_rng(1), (200_000, 10)).propensity
    naive = table.groupby("treated").outcome.mean().diff().iloc[1]
    weighted = np.mean(table.outcome * (table.treated - chance) / (chance * (1 - chance)))
    assert abs(naive - table.true_effect.mean()) > 2 * table.true_effect.std()
    assert weighted == pytest.approx(table.true_effect.mean(), abs=0.05)
