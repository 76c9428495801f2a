"""Other estimators of individual effects. Each gives the test rows' effects; `PEERS` use one thread."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.model_selection import KFold, cross_val_predict

from starnet.data.dataset import Dataset

SEED = 0
# stochtree's own default is 5 warm-start sweeps and 100 draws; a longer chain is kinder to it.
CHAIN = {"num_gfr": 10, "num_burnin": 50, "num_mcmc": 250, "general_params": {"random_seed": SEED}}


class Effects(NamedTuple):
    effect: np.ndarray
    interval: tuple[np.ndarray, np.ndarray] | None = None  # at 95%
    cpu_seconds: float = 0.0  # spent in another process


def t_learner(dataset: Dataset) -> Effects:
    from econml.metalearners import TLearner

    return _econml_effects(TLearner(models=_boosting()), dataset)


def x_learner(dataset: Dataset) -> Effects:
    from econml.metalearners import XLearner

    return _econml_effects(XLearner(models=_boosting(), propensity_model=_propensity_forest()), dataset)


def causal_forest(dataset: Dataset) -> Effects:
    from econml.dml import CausalForestDML

    forest = CausalForestDML(
        model_y=_boosting(),
        model_t=_propensity_forest(),
        discrete_treatment=True,
        n_estimators=500,
        cv=3,
        n_jobs=1,
        random_state=SEED,
    )
    return _econml_effects(forest, dataset)


def large_causal_forest(dataset: Dataset) -> Effects:
    """Set up to reach many rows: every core, binned nuisance models, 100 trees and large leaves."""
    from econml.dml import CausalForestDML

    forest = CausalForestDML(
        model_y=HistGradientBoostingRegressor(random_state=SEED),
        model_t=HistGradientBoostingClassifier(random_state=SEED),
        discrete_treatment=True,
        min_samples_leaf=20,
        random_state=SEED,
    )
    return _econml_effects(forest, dataset)


def bart(dataset: Dataset) -> Effects:
    """One sum of trees with the treatment as a covariate."""
    from stochtree import BARTModel

    x, treated, test_x = _arrays(dataset)
    # Among ACIC's 82 features the trees seldom try the treatment, unless it is proposed more often.
    weights = np.append(np.ones(x.shape[1]), max(x.shape[1] / 10, 1))
    options = {"random_seed": SEED, "variable_weights": weights / weights.sum()}
    model = BARTModel()
    model.sample(np.column_stack([x, treated]), dataset.y, **CHAIN | {"general_params": options})
    control, treatment = (
        model.predict(np.column_stack([test_x, np.full(len(test_x), arm)]), type="mean", terms="y_hat")
        for arm in (0.0, 1.0)
    )
    return Effects(np.ravel(treatment - control))


def bart_per_arm(dataset: Dataset) -> Effects:
    """A sum of trees for each arm."""
    from stochtree import BARTModel

    x, _, test_x = _arrays(dataset)
    predictions = []
    for rows in (~dataset.treated, dataset.treated):
        model = BARTModel()
        model.sample(x[rows], dataset.y[rows], **CHAIN)
        predictions.append(model.predict(test_x, type="mean", terms="y_hat"))
    return Effects(np.ravel(predictions[1] - predictions[0]))


def bcf(dataset: Dataset) -> Effects:
    """Bayesian causal forest, which fits its own propensity model."""
    from stochtree import BCFModel

    x, treated, test_x = _arrays(dataset)
    model = BCFModel()
    model.sample(x, treated, dataset.y, **CHAIN)
    draws = model.predict(test_x, np.ones(len(test_x)), type="posterior", terms="cate")
    return Effects(draws.mean(axis=1), tuple(np.quantile(draws, [0.025, 0.975], axis=1)))


def grf(dataset: Dataset) -> Effects:
    """R's causal forest, from `Rscript` on the PATH. R's start-up is not counted. Effects go row by row."""
    x, treated, test_x = _arrays(dataset)
    with tempfile.TemporaryDirectory() as folder:
        np.column_stack([x, treated, dataset.y]).tofile(Path(folder, "train.bin"))
        test_x.tofile(Path(folder, "test.bin"))
        subprocess.run(["Rscript", Path(__file__).with_name("grf.R"), folder, str(x.shape[1])], check=True)
        found = np.fromfile(Path(folder, "found.bin"))
    effect, error = found[1:].reshape(2, -1, len(test_x)).transpose(0, 2, 1).reshape(2, -1)
    return Effects(effect, (effect - 1.96 * error, effect + 1.96 * error), found[0])


def constant(dataset: Dataset) -> Effects:
    """One effect for all: the partially linear model, with cross-fitted boosting for both nuisances."""
    x, treated, test_x = _arrays(dataset)
    folds = KFold(5, shuffle=True, random_state=SEED)
    learner = HistGradientBoostingRegressor(max_depth=3, learning_rate=0.05, random_state=SEED)
    y, t = (values - cross_val_predict(learner, x, values, cv=folds) for values in (dataset.y, treated))
    return Effects(np.full(len(test_x), t @ y / (t @ t)))


PEERS = {
    "t-learner": t_learner,
    "x-learner": x_learner,
    "causal-forest": causal_forest,
    "bart": bart,
    "bart-per-arm": bart_per_arm,
    "bcf": bcf,
    "grf": grf,
    "constant": constant,
}


def _arrays(dataset: Dataset) -> tuple[np.ndarray, ...]:
    return tuple(values.astype(np.float64) for values in (dataset.x, dataset.arm, dataset.test.x))


def _econml_effects(estimator, dataset: Dataset) -> Effects:
    x, treated, test_x = _arrays(dataset)
    estimator.fit(dataset.y, treated.astype(int), X=x)
    return Effects(np.ravel(estimator.effect(test_x)))


def _boosting() -> GradientBoostingRegressor:
    return GradientBoostingRegressor(random_state=SEED)


def _propensity_forest() -> RandomForestClassifier:
    return RandomForestClassifier(min_samples_leaf=10, random_state=SEED)
