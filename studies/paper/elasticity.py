"""Estimators of a price elasticity: least squares, plug-in boosted trees and double machine learning."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import KFold, cross_val_predict
from threadpoolctl import threadpool_limits

from ...models.nuisance.learners import boosted_trees
from .demand import Demand

TREES = ((300, 6), (200, 4), (50, 2))  # (number, depth), the most regularised last
OLS, DML = "OLS", "double ML"


class ElasticityFit(NamedTuple):
    model: str
    elasticity: float
    training_rmse: float = np.nan
    test_rmse: float = np.nan


@threadpool_limits.wrap(limits=1)  # on a thousand rows, threads only wait for each other
def fit_elasticities(train: Demand, test: Demand) -> list[ElasticityFit]:
    x, test_x = (np.column_stack([demand.log_price, demand.calendar]) for demand in (train, test))
    falls_with_price = [-1] + [0] * train.calendar.shape[1]
    models = {OLS: LinearRegression()} | {
        f"{trees} trees, depth {depth}": _boosting(trees, depth, falls_with_price) for trees, depth in TREES
    }
    fits = []
    for name, model in models.items():
        fitted = model.fit(x, train.log_demand).predict(x)
        # Regressing fitted demand on price is sound only because price is independent of the calendar.
        elasticity = model.coef_[0] if name == OLS else _slope(train.log_price, fitted)
        training_rmse = root_mean_squared_error(train.log_demand, fitted)
        test_rmse = root_mean_squared_error(test.log_demand, model.predict(test_x))
        fits.append(ElasticityFit(name, float(elasticity), training_rmse, test_rmse))
    return [*fits, ElasticityFit(DML, double_machine_learning(train))]


def double_machine_learning(demand: Demand) -> float:
    """The slope between what the most regularised trees, cross-fitted, leave of demand and of price."""
    folds = KFold(3, shuffle=True, random_state=0)
    price, sales = (
        values - cross_val_predict(_boosting(*TREES[-1]), demand.calendar, values, cv=folds)
        for values in (demand.log_price, demand.log_demand)
    )
    return _slope(price, sales)


def _boosting(trees: int, depth: int, monotone: list[int] | None = None) -> Any:
    return boosted_trees(trees, leaves=31, seed=0, max_depth=depth, monotonic_cst=monotone)


def _slope(x: np.ndarray, y: np.ndarray) -> float:
    return float(np.polyfit(x, y, 1)[0])
