"""How `STARNetSearch()` behaves beyond PEHE: `python -m benchmarks.defaults [--only PART ...]`.

tables: held-out R² on real tables (from STARNET_DATA), beside a linear model and gradient boosting.
flat: the effects' spread where the truth has none, and interval coverage where it has little.
invariance: PEHE after changing units, adding an outlier or changing the seed.
pruning: PEHE with and without it.
"""

import argparse
import time
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from starnet.data.downloads import data_folder
from starnet.data.errors import DataWarning
from starnet.data.simulators import simulate_split
from starnet.data.sources import SOURCES
from starnet.data.split import Split
from starnet.models.metrics import pehe
from starnet.search import STARNetSearch
from starnet.studies.paper.plan import markdown_table

Rows = Iterator[list[str]]  # the first is the header

NHEFS_COVARIATES = [
    "sex",
    "race",
    "age",
    "education",
    "smokeintensity",
    "smokeyrs",
    "exercise",
    "active",
    "wt71",
]


def real_tables() -> Iterator[tuple[str, pd.DataFrame, pd.Series, pd.Series]]:
    folder = data_folder() / "tables"
    nhefs = pd.read_csv(folder / "NHEFS.csv").dropna(subset="wt82_71")
    yield "NHEFS", nhefs[NHEFS_COVARIATES], nhefs.wt82_71, nhefs.qsmk
    nsw = pd.read_stata(folder / "nsw_mixtape.dta")
    yield "NSW", nsw.drop(columns=["data_id", "treat", "re78"]), nsw.re78, nsw.treat
    mail = pd.read_csv(folder / "hillstrom.csv").query("segment != 'Womens E-Mail'")
    yield "Hillstrom", mail.loc[:, "recency":"channel"], mail.visit, mail.segment == "Mens E-Mail"


def rival_predictions(features: np.ndarray, y: np.ndarray, test: np.ndarray) -> list[np.ndarray]:
    linear = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 4, 13)))
    grid = {"max_depth": [2, 4], "max_iter": [30, 100, 300]}
    boosting = GridSearchCV(HistGradientBoostingRegressor(learning_rate=0.05, random_state=0), grid, cv=3)
    return [model.fit(features[~test], y[~test]).predict(features[test]) for model in (linear, boosting)]


def tables() -> Rows:
    yield ["table", "STARNet Search", "linear", "boosting", "lead ± paired standard error", "seconds"]
    for name, X, outcome, treatment in real_tables():
        y, t = outcome.to_numpy(float), treatment.to_numpy(int)
        test = np.random.default_rng(0).random(len(y)) < 0.25
        started = time.perf_counter()
        search = STARNetSearch().fit(X[~test], y[~test], treatment=t[~test])
        seconds = time.perf_counter() - started
        ours = np.choose(t[test], search.potential_outcomes(X[test]).T)
        rivals = rival_predictions(np.column_stack([pd.get_dummies(X, dtype=float), t]), y, test)
        errors = (np.array([ours, *rivals]) - y[test]) ** 2 / y[test].var()
        lead = min(errors[1:], key=np.mean) - errors[0]
        scores = [f"{1 - row.mean():.3f}" for row in errors]
        yield [name, *scores, f"{lead.mean():+.3f} ± {lead.std() / np.sqrt(len(lead)):.3f}", f"{seconds:.0f}"]


def fitted(split: Split, **options: object) -> STARNetSearch:
    return STARNetSearch(**options).fit(split.x, split.y, treatment=split.treated.astype(int))


def flat() -> Rows:
    yield ["family", "spread over the outcome's, by seed", "95% coverage", "interval width"]
    for family in ("null", "constant", "weak"):
        results = []
        for seed in (1, 2, 3):
            split = simulate_split(family, rows=2000, columns=10, seed=seed)
            search, truth = fitted(split), split.truth["effect"]
            low, high = search.effect_interval(split.test_x)
            spread = search.effect(split.test_x).std() / split.y.std()
            results.append((spread, np.mean((low <= truth) & (truth <= high)), np.mean(high - low)))
        spreads, coverage, width = np.transpose(results)
        yield [
            family,
            ", ".join(f"{s:.1%}" for s in spreads),
            f"{coverage.mean():.1%}",
            f"{width.mean():.2f}",
        ]


def score(split: Split, **options: object) -> float:
    return pehe(fitted(split, **options).effect(split.test_x), split.truth["effect"])


def invariance() -> Rows:
    yield ["IHDP", "as is", "other units", "an outlier", "seed 1", "seed 2"]
    for realisation in (21, 22, 23):
        split = SOURCES["ihdp"].read(realisation)
        units = 10.0 ** (np.arange(split.x.shape[1]) % 9 - 4)
        truth = {"effect": 1000 * split.truth["effect"]}
        rescaled = Split(
            split.x * units + 7, 1000 * split.y - 3, split.treated, split.test_x * units + 7, truth
        )
        spoiled = Split(split.x.copy(), split.y, split.treated, split.test_x, split.truth)
        spoiled.x[0, 0] = 1e6
        scores = [score(split), score(rescaled) / 1000, score(spoiled)]
        scores += [score(split, random_state=seed) for seed in (1, 2)]
        yield [str(realisation), *(f"{value:.3f}" for value in scores)]


def pruning() -> Rows:
    yield ["data", "pruned", "unpruned, on the same budget", "cost ± paired standard error"]
    splits = map(SOURCES["ihdp"].read, range(21, 31))
    scores = [(score(split), score(split, pruning=False)) for split in splits]
    cost = pd.Series(np.subtract(*np.transpose(scores)))
    yield [
        "IHDP 21-30",
        *(f"{mean:.3f}" for mean in np.mean(scores, axis=0)),
        f"{cost.mean():+.3f} ± {cost.sem():.3f}",
    ]


def main() -> None:
    parts = {part.__name__: part for part in (tables, flat, invariance, pruning)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    warnings.simplefilter("ignore", DataWarning)
    for name in parser.parse_args().only:
        header, *rows = parts[name]()
        print(f"{name}\n\n{markdown_table(header, rows)}\n", flush=True)


if __name__ == "__main__":
    main()
