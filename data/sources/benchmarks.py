"""Readers of the public benchmarks. Each takes a realisation, counted from 1."""

import zipfile
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from .downloads import PublicFile, data_folder, locate
from .split import Split, every_tenth

JOHANSSON = "https://www.fredjo.com/files"
CAUSALLIB = (
    "https://raw.githubusercontent.com/BiomedSciAI/causallib/267e0c72df81ea8264ece46496107f99a599b60d"
    "/causallib/datasets/data/acic_challenge_2016"
)
IHDP_TRAIN = PublicFile(
    "ihdp",
    f"{JOHANSSON}/ihdp_npci_1-100.train.npz",
    "750697c71b4f8d7a3aafff771b56a4ac4cd83ec649bf69afb04f8a5aee41a240",
)
IHDP_TEST = PublicFile(
    "ihdp",
    f"{JOHANSSON}/ihdp_npci_1-100.test.npz",
    "a70a8acbcc4e8deb677cc9bf9e9dabeb17caaa37cdbb1d7ba06be7ffb929c41c",
)
JOBS_TRAIN = PublicFile("jobs", f"{JOHANSSON}/jobs_DW_bin.new.10.train.npz")
JOBS_TEST = PublicFile("jobs", f"{JOHANSSON}/jobs_DW_bin.new.10.test.npz")
TWINS = PublicFile(
    "twins",
    "https://raw.githubusercontent.com/shalit-lab/Benchmarks/master/Twins/Final_data_twins.csv",
    "0262c41d518c582d56591186a54455254ff641973bf627c74abdca2a89a2b9d0",
)
NEWS = PublicFile("news", f"{JOHANSSON}/NEWS_csv.zip")

# Birth order is that of the twin who was observed, so it follows from the treatment.
TWINS_NOT_COVARIATES = ["bord", "T", "y0", "y1", "yf", "y_cf", "Propensity"]
TWINS_TEST_SHARE = 0.2


def ihdp(realisation: int) -> Split:
    train, test = (_realisation_of(file, realisation) for file in (IHDP_TRAIN, IHDP_TEST))
    return Split(train["x"], train["yf"], train["t"], test["x"], {"effect": test["mu1"] - test["mu0"]})


def jobs(realisation: int) -> Split:
    train, test = (_realisation_of(file, realisation) for file in (JOBS_TRAIN, JOBS_TEST))
    truth = {"outcome": test["yf"], "treated": test["t"], "randomised": test["e"]}
    return Split(train["x"], train["yf"], train["t"], test["x"], truth)


def twins(realisation: int) -> Split:
    """There is one assignment and no standard split, so the realisation seeds the split."""
    table = pd.read_csv(locate(TWINS), index_col=0)
    test = np.random.default_rng(realisation).permutation(len(table)) < TWINS_TEST_SHARE * len(table)
    treated, outcome, unobserved, y0, y1 = table[["T", "yf", "y_cf", "y0", "y1"]].to_numpy().T
    x = table.drop(columns=TWINS_NOT_COVARIATES)
    truth = {"effect": y1 - y0, "counterfactual": unobserved, "treated": treated}
    return Split.holding_out(test, x, outcome, treated, **truth)


def acic2016(realisation: int) -> Split:
    x = pd.read_csv(locate(PublicFile("acic2016", f"{CAUSALLIB}/x.csv")))
    outcomes = pd.read_csv(locate(PublicFile("acic2016", f"{CAUSALLIB}/zymu_{realisation}.csv")))
    treated, y0, y1, mu0, mu1 = outcomes[["z", "y0", "y1", "mu0", "mu1"]].to_numpy().T
    return Split.holding_out(every_tenth(len(x)), x, np.where(treated, y1, y0), treated, effect=mu1 - mu0)


def news(realisation: int) -> Split:
    stem = f"topic_doc_mean_n5000_k3477_seed_{realisation}.csv"
    entries = _news_table(f"{stem}.x").astype(np.int64)
    shape, (rows, columns, counts) = entries[0, :2], entries[1:].T
    x = sparse.csr_array((counts.astype(np.float32), (rows - 1, columns - 1)), shape=tuple(shape))
    treated, outcome, _, mu0, mu1 = _news_table(f"{stem}.y").T
    return Split.holding_out(every_tenth(len(outcome)), x, outcome, treated, effect=mu1 - mu0)


def _news_table(name: str) -> np.ndarray:
    """Read a file that was unpacked beside the archive, else the archive's own."""
    unpacked = data_folder() / NEWS.folder / name
    path = unpacked if unpacked.is_file() else zipfile.Path(locate(NEWS), f"csv/{name}")
    with path.open("rb") as file:
        return pd.read_csv(file, header=None).to_numpy()


def _realisation_of(file: PublicFile, realisation: int) -> dict[str, np.ndarray]:
    return {name: values[..., realisation - 1].copy() for name, values in _arrays(locate(file)).items()}


@lru_cache(maxsize=2)  # a range of realisations unpacks its two files once
def _arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as archive:
        return {name: archive[name] for name in ("x", "t", "yf", "mu0", "mu1", "e") if name in archive}
