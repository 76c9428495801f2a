"""How `STARNetSearch()` behaves beyond PEHE: `python -m benchmarks.defaults [--only PART ...]`.

tables: held-out R² on real tables (from STARNET_DATA), beside a linear model and gradient boosting.
invariance: PEHE after changing units, adding an outlier or changing the seed.
pruning: PEHE with and without it.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from starnet.data.errors import DataWarning
from starnet.data.sources.registry import SOURCES
from starnet.data.sources.split import Split
from starnet.models.metrics import pehe
from starnet.search import STARNetSearch

from .real_tables import REAL_TABLES
from .tables import Rows, print_tables


def rival_predictions(features: np.ndarray, y: np.ndarray, test: np.ndarray) -> list[np.ndarray]:
    linear = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 4, 13)))
    grid = {"max_depth": [2, 4], "max_iter": [30, 100, 300]}
    boosting = GridSearchCV(HistGradientBoostingRegressor(learning_rate=0.05, random_state=0), grid, cv=3)
    return [model.fit(features[~test], y[~test]).predict(features[test]) for model in (linear, boosting)]


def tables(_: argparse.Namespace) -> Rows:
    yield ["table", "STARNet Search", "linear", "boosting", "lead ± paired standard error"]
    for name, table in REAL_TABLES.items():
        X, outcome, treatment = table.read()
        y, t = outcome.to_numpy(float), treatment.to_numpy(int)
        test = np.random.default_rng(0).random(len(y)) < 0.25
        search = STARNetSearch().fit(X[~test], y[~test], treatment=t[~test])
        ours = np.choose(t[test], search.potential_outcomes(X[test]).T)
        rivals = rival_predictions(np.column_stack([pd.get_dummies(X, dtype=float), t]), y, test)
        errors = (np.array([ours, *rivals]) - y[test]) ** 2 / y[test].var()
        lead = min(errors[1:], key=np.mean) - errors[0]
        scores = [f"{1 - row.mean():.3f}" for row in errors]
        yield [name, *scores, f"{lead.mean():+.3f} ± {lead.std() / np.sqrt(len(lead)):.3f}"]


def fitted(split: Split, **options: object) -> STARNetSearch:
    return STARNetSearch(**options).fit(split.x, split.y, treatment=split.treated.astype(int))


def score(split: Split, **options: object) -> float:
    return pehe(fitted(split, **options).effect(split.test_x), split.truth["effect"])


def invariance(_: argparse.Namespace) -> Rows:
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


def pruning(_: argparse.Namespace) -> Rows:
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
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    warnings.simplefilter("ignore", DataWarning)
    print_tables(parser, tables, invariance, pruning)


if __name__ == "__main__":
    main()
