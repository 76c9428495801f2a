"""STARNets as scikit-learn estimators."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, replace
from statistics import NormalDist
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..data.dataset import Dataset
from ..data.encoder import as_frame
from ..data.errors import InputError
from ..data.files import PathLike, replacing
from ..data.prepare import prepare
from .bagging import Bag, Bagging
from .combine import Prediction
from .crew import Crew, Progress
from .ensemble import Ensemble
from .metrics import observed_r2
from .model_file import model_to_bytes
from .problem import Problem
from .settings import Settings, check_bag_size, whole_number
from .tempering import fit_tempering
from .training import Run, check_device

OnProgress = Callable[[float], None] | None


class BaseSTARNet(BaseEstimator):
    """What the estimators share. Subclasses take every field of `Settings` and implement `fit_dataset`."""

    ensemble_type: ClassVar[type[Ensemble]] = Ensemble
    device: str
    random_state: int | None
    n_jobs: int | None = 1
    ensemble_: Ensemble

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        treatment: Any,
        cluster: Any = None,
        control: object = None,
        treated: object = None,
        event: object = None,
    ) -> Self:
        """Train on an array, sparse matrix or DataFrame. For the arguments, see `starnet.data.prepare`."""
        return self.fit_dataset(
            prepare(X, y, treatment, cluster=cluster, control=control, treated=treated, event=event)
        )

    def fit_dataset(self, dataset: Dataset, on_progress: OnProgress = None) -> Self:
        raise NotImplementedError

    def potential_outcomes(self, X: Any) -> np.ndarray:
        """(rows, 2): the expected outcome, or its probability, under control and under treatment."""
        return self._predict(X).outcomes

    def effect(self, X: Any) -> np.ndarray:
        """Each row's treated outcome less its control outcome."""
        return self._predict(X).effect

    def predict(self, X: Any) -> np.ndarray:
        """`effect`, under the name that pipelines call."""
        return self.effect(X)

    def predict_table(self, X: Any, level: float = 0.95) -> pd.DataFrame:
        """Both outcomes and the effect, with the index of `X`. Only a bag adds an interval at `level`."""
        prediction = self._predict(X)
        control, treated = prediction.outcomes.T
        columns = {"outcome_control": control, "outcome_treated": treated, "effect": prediction.effect}
        return pd.DataFrame(columns | self._interval_columns(prediction, level), index=as_frame(X).index)

    def save(self, path: PathLike) -> None:
        """Write the model file, for `load_model` and `starnet predict`."""
        check_is_fitted(self)
        with replacing(path) as scratch:
            scratch.write_bytes(model_to_bytes(self))

    def _interval_columns(self, prediction: Prediction, level: float) -> dict[str, np.ndarray]:
        return {}

    def _predict(self, X: Any) -> Prediction:
        check_is_fitted(self)
        return self.ensemble_.predict(self.schema_.encode(X), self.n_jobs)

    def _checked(self, dataset: Dataset, n_members: int) -> tuple[Settings, int]:
        """The settings and the seed, once all the parameters are known to suit the data."""
        settings = Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})
        check_bag_size(settings, dataset, n_members)
        check_device(self.device)
        if self.random_state is None:
            return settings, secrets.randbits(32)
        return settings, whole_number("random_state", self.random_state, 0, 2**63 - 1)

    def _keep(self, dataset: Dataset, ensemble: Ensemble) -> Self:
        self.schema_, self.ensemble_ = dataset.schema, ensemble
        return self

    def _keep_out_of_bag(self, dataset: Dataset, outcomes: np.ndarray) -> None:
        self.oob_score_ = observed_r2(dataset, outcomes)
        self.oob_outcomes_ = dataset.in_input_order(outcomes)
        self.oob_effect_ = self.oob_outcomes_[:, 1] - self.oob_outcomes_[:, 0]


class STARNet(BaseSTARNet):
    """One two-headed network, trained on every row. The parameters are those of `BaggedSTARNet`."""

    def __init__(
        self,
        layers: int = 1,
        width: int = 2,
        activation: str = "tanh",
        l2: float = 1e-3,
        propensity: bool = False,
        *,
        l1: float = 0.0,
        head_penalty: float = 0.0,
        skip: bool = False,
        linear: bool = False,
        slope_penalty: float = 0.0,
        learning_rate: float | None = None,
        steps: int = 2000,
        recipe: str = "short",
        device: str = "cpu",
        random_state: int | None = 0,
    ) -> None:
        store_parameters(self, locals())

    def fit_dataset(self, dataset: Dataset, on_progress: OnProgress = None) -> Self:
        settings, seed = self._checked(dataset, 1)
        every_row = np.ones((1, len(dataset.y)), np.uint8)
        run = Run(Problem(settings, dataset, seed), range(1), every_row, self.device)
        progress = Progress(settings.steps, on_progress)
        with Crew(self.n_jobs, progress.tick) as crew:
            run.advance(settings.steps, crew, progress.add)
            return self._keep(dataset, run.snapshot(crew)[0])


class BaggedSTARNet(BaseSTARNet):
    """STARNets trained on bootstrap samples, averaged, and scored on the rows that each did not draw.

    Parameters
    ----------
    layers : hidden layers, 0 to 3. Each is linear, then the activation, then batch normalisation.
    width : units in each hidden layer.
    activation : "tanh" or "elu".
    l2 : adds `l2 * sum(w**2)` over the weight matrices to the mean loss.
    propensity : also predict the treatment, and feed that probability to both outcome heads.
    l1 : pushes the hidden layers' small weights to zero. Its unit is the noise over the root of the rows.
    head_penalty : pulls the two outcome heads together, towards a constant effect. In the same units.
    skip : feed the first layer's pre-activations to the heads as well.
    linear : give each outcome head a linear term in the covariates themselves.
    slope_penalty : pulls the two heads' linear terms together, covariate by covariate. In the units of `l1`.
    learning_rate : Adam's peak rate. None is the recipe's: 0.02 if short, 0.001 for the paper's.
    n_members : networks in the bag.
    steps : Adam steps for each.
    recipe : "short" (high rate, annealed, robust scaling) or "paper" (meant for 20,000 steps).
    device : "cpu" or "cuda".
    n_jobs : threads; -1 is one on each core. The result does not depend on it.
    random_state : fixes bags, initial weights and batches. None draws a fresh seed.

    Attributes
    ----------
    oob_score_ : R² of the out-of-bag predictions of the observed outcome.
    oob_outcomes_ : (rows, 2) control and treated outcomes of the training rows, each from the members that
        did not draw it. NaN where a row was dropped or is in every bag. A model file does not hold them.
    oob_effect_ : (rows,) their difference.

    Examples
    --------
    >>> bag = BaggedSTARNet(width=4).fit(X, y, treatment=t)
    >>> low, high = bag.effect_interval(X_new)
    """

    n_members: int

    def __init__(
        self,
        layers: int = 1,
        width: int = 2,
        activation: str = "tanh",
        l2: float = 1e-3,
        propensity: bool = False,
        *,
        l1: float = 0.0,
        head_penalty: float = 0.0,
        skip: bool = False,
        linear: bool = False,
        slope_penalty: float = 0.0,
        learning_rate: float | None = None,
        n_members: int = 100,
        steps: int = 2000,
        recipe: str = "short",
        device: str = "cpu",
        n_jobs: int | None = -1,
        random_state: int | None = 0,
    ) -> None:
        store_parameters(self, locals())

    def fit_dataset(
        self,
        dataset: Dataset,
        on_progress: OnProgress = None,
        on_stage: Callable[[int, float], None] | None = None,
    ) -> Self:
        """Train on encoded rows. An exception from either callback stops the training.

        on_progress : gets the fraction done, several times a second.
        on_stage : after the first few members, gets their number and the R² expected of the whole bag.
        """
        return self._keep_bag(dataset, self._bagging(dataset).grow(on_progress, on_stage))

    def staged_fit(self, dataset: Dataset, steps: Iterable[int]) -> Iterator[Self]:
        """Yield this estimator as it stands at each of the given steps of one training run."""
        for bag in self._bagging(dataset).snapshots(steps):
            yield self._keep_bag(dataset, bag)

    def temper(self, dataset: Dataset, propensity: np.ndarray) -> Self:
        """After `fit_dataset`, shrink any variation in the effects that the out-of-bag rows do not confirm.

        propensity : each row's cross-fitted or known chance of treatment.
        """
        outcomes = dataset.rows_used(self.oob_outcomes_)
        if self.ensemble_.tempering is None and (tempering := fit_tempering(dataset, outcomes, propensity)):
            self.ensemble_ = replace(self.ensemble_, tempering=tempering)
            self._keep_out_of_bag(dataset, tempering.apply(outcomes, dataset.schema.binary))
        return self

    def effect_interval(self, X: Any, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """(low, high) for the mean effect among rows like each one."""
        low, high = self._interval_columns(self._predict(X), level).values()
        return low, high

    def _interval_columns(self, prediction: Prediction, level: float) -> dict[str, np.ndarray]:
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        if len(self.ensemble_) < 2:
            raise InputError("Intervals come from the spread between members. Train more than one.")
        reach = NormalDist().inv_cdf((1 + level) / 2) * prediction.effect_sd
        limit = 1 if self.schema_.binary else np.inf
        return {
            "effect_low": np.maximum(prediction.effect - reach, -limit),
            "effect_high": np.minimum(prediction.effect + reach, limit),
        }

    def _bagging(self, dataset: Dataset) -> Bagging:
        settings, seed = self._checked(dataset, self.n_members)
        return Bagging(settings, dataset, int(self.n_members), seed, self.device, self.n_jobs)

    def _keep_bag(self, dataset: Dataset, bag: Bag) -> Self:
        self._keep_out_of_bag(dataset, bag.oob_outcomes)
        return self._keep(dataset, bag.ensemble)


def store_parameters(estimator: BaseSTARNet, arguments: dict[str, Any]) -> None:
    """scikit-learn reads parameters from the constructor's signature, and wants each stored untouched."""
    for name in arguments.keys() - {"self"}:
        setattr(estimator, name, arguments[name])
