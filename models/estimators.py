"""STARNets as scikit-learn estimators."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from ..data.dataset import Dataset
from ..data.errors import InputError
from ..data.io.files import PathLike
from ..data.prepare import prepare
from ..data.schema import Schema
from .conventions import RandomState, seed_from
from .ensembles.bag import Bag
from .ensembles.bagging import Bagging
from .ensembles.boosting import fit_boosted
from .ensembles.fitted import Fit, FittedModel
from .model_file import ModelFile
from .network.scaling import Thresholds
from .nuisance.propensity import estimate_propensity
from .policy.decisions import Evaluator
from .predictor import effects_of
from .settings import Settings, check_bag_size
from .sketch import RowSketch
from .threads import Progress, ThreadPool
from .training.problem import Problem
from .training.run import Run, check_device

OnProgress = Callable[[float], None] | None


class FittedEstimator(Evaluator, BaseEstimator):
    """An estimator that holds a fitted model, and can be saved."""

    def adopt(self, schema: Schema, fit: Fit, dataset: Dataset | None = None) -> Self:
        """Become the estimator of a model that was fitted, on `dataset` if that is at hand."""
        self.schema_, self.fit_ = schema, fit
        self._sketch = None if dataset is None else RowSketch.of(dataset)
        if fit.oob_score is not None:
            self.oob_score_ = fit.oob_score
        if dataset is not None and fit.oob_outcomes is not None:
            self.oob_outcomes_ = dataset.in_input_order(fit.oob_outcomes)
            self.oob_effect_ = effects_of(self.oob_outcomes_)
        return self

    def model_bytes(self) -> bytes:
        schema, _ = self._fitted()
        name = next(kind.__name__ for kind in type(self).__mro__ if kind.__name__ in _ESTIMATORS)
        # The device and the threads describe the machine, not the model.
        parameters = {k: v for k, v in self.get_params().items() if k not in ("device", "n_jobs")}
        if hasattr(self, "_seed"):  # it may have been drawn
            parameters["random_state"] = self._seed
        return ModelFile(name, parameters, schema, self.fit_, self.training_sketch()).to_bytes()

    def training_sketch(self) -> RowSketch | None:
        return self._sketch

    def _fitted(self) -> tuple[Schema, FittedModel]:
        if not hasattr(self, "fit_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")
        return self.schema_, self.fit_.model


@dataclass(repr=False, eq=False)
class BlendedSTARNet(FittedEstimator):
    """The answer of a search that blends its trials. `STARNetSearch` fits it, and `load_model` reads it."""

    n_jobs: int | None = -1


@dataclass(repr=False, eq=False)  # it writes the constructor that scikit-learn wants: one that only stores
class BaseSTARNet(FittedEstimator):
    """What the estimators share. The parameters are described on `BaggedSTARNet`."""

    layers: int = 1
    width: int = 2
    activation: str = "tanh"
    l2: float = 1e-3
    propensity: bool = False
    _: KW_ONLY
    l1: float = 0.0
    head_penalty: float = 0.0
    skip: bool = False
    linear: bool = False
    slope_penalty: float = 0.0
    jumps: bool = False
    learning_rate: float | None = None
    steps: int = 2000
    batch_size: int = 1024
    recipe: str = "short"
    device: str = "cpu"
    random_state: RandomState = 0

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
        sample_weight: Any = None,
        accept: Collection[str] = (),
    ) -> Self:
        """Train on an array, sparse matrix or DataFrame. For the arguments, see `starnet.data.prepare`."""
        return self.fit_dataset(
            prepare(
                X,
                y,
                treatment,
                cluster=cluster,
                control=control,
                treated=treated,
                event=event,
                sample_weight=sample_weight,
                accept=accept,
            )
        )

    def fit_dataset(self, dataset: Dataset, on_progress: OnProgress = None) -> Self:
        raise NotImplementedError

    def _thresholds(self, dataset: Dataset, seed: int) -> Thresholds:
        if not self.jumps:
            return ()
        from .final_stage.thresholds import find_thresholds  # numba is loaded only to train

        return find_thresholds(dataset, estimate_propensity(dataset).scores, seed, self.n_jobs)

    def _checked(self, dataset: Dataset, n_members: int) -> tuple[Settings, int]:
        """The settings and the seed, once all the parameters are known to suit the data."""
        settings = Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})
        check_bag_size(settings, dataset, n_members)
        check_device(self.device)
        self._seed = seed_from(self.random_state)
        return settings, self._seed


class STARNet(BaseSTARNet):
    """One two-headed network, trained on every row. The parameters are those of `BaggedSTARNet`."""

    def fit_dataset(self, dataset: Dataset, on_progress: OnProgress = None) -> Self:
        settings, seed = self._checked(dataset, 1)
        every_row = np.ones((1, len(dataset.y)), np.uint8)
        run = Run(
            Problem(settings, dataset, seed, self._thresholds(dataset, seed)),
            range(1),
            every_row,
            self.device,
        )
        progress = Progress(settings.steps, on_progress)
        with ThreadPool(self.n_jobs, progress.tick) as threads:
            run.advance(settings.steps, threads, progress.add)
            return self.adopt(dataset.schema, Fit(Bag(run.snapshot(threads)[0])))


@dataclass(repr=False, eq=False, kw_only=True)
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
    jumps : add an input `feature > threshold` wherever the outcome or an effect is found to jump.
    learning_rate : Adam's peak rate. None is the recipe's: 0.02 if short, 0.001 for the paper's.
    n_members : networks in the bag.
    steps : Adam steps for each.
    batch_size : the most rows in a step, shared equally among the arms.
    recipe : "short" (high rate, annealed, robust scaling) or "paper" (meant for 20,000 steps).
    device : "cpu" or "cuda".
    n_jobs : threads; -1 is one on each core, and None is one. The result does not depend on it.
    random_state : fixes bags, initial weights and batches. A `RandomState` or None draws the seed.

    Attributes
    ----------
    oob_score_ : R² of the out-of-bag predictions of the observed outcome.
    oob_outcomes_ : (rows, arms) outcomes of the training rows, each from the members that
        did not draw it. NaN where a row was dropped or is in every bag. A model file does not hold them.
    oob_effect_ : (rows,) the treated outcome less the control's; with more arms, a column for each.

    Examples
    --------
    >>> bag = BaggedSTARNet(width=4).fit(X, y, treatment=t)
    >>> low, high = bag.effect_interval(X_new)
    """

    n_members: int = 100
    n_jobs: int | None = -1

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

        def report(members: int, fit: Fit) -> None:
            if on_stage and fit.oob_score is not None:
                on_stage(members, fit.oob_score)

        fit = self.bagging(dataset).grow(on_progress, report if on_stage else None)
        return self.adopt(dataset.schema, fit, dataset)

    def staged_fit(self, dataset: Dataset, steps: Iterable[int]) -> Iterator[Self]:
        """Yield this estimator as it stands at each of the given steps of one training run."""
        for fit in self.bagging(dataset).snapshots(steps):
            yield self.adopt(dataset.schema, fit, dataset)

    def bagging(self, dataset: Dataset, thresholds: Thresholds | None = None) -> Bagging:
        """This bag's training. A study passes the `thresholds` that it has found once for all its trials."""
        settings, seed = self._checked(dataset, self.n_members)
        thresholds = self._thresholds(dataset, seed) if thresholds is None else thresholds
        return Bagging(settings, dataset, int(self.n_members), seed, self.device, self.n_jobs, thresholds)


@dataclass(repr=False, eq=False, kw_only=True)
class BoostedSTARNet(BaseSTARNet):
    """STARNets trained in turn on resamples that favour badly predicted rows, joined by a weighted median.

    The parameters are those of `BaggedSTARNet`; boosting may stop short of `n_members`. Binary outcomes
    keep their logistic heads, and are boosted on the error of the probability. There are no intervals.

    Attributes
    ----------
    oob_score_, oob_outcomes_, oob_effect_ : as for `BaggedSTARNet`, from the members that did not draw each
        row. Whether a row is drawn depends on its own outcome, so this score is not free of bias: use it to
        compare boosted models with each other, and a bag for inference.
    """

    n_members: int = 10
    n_jobs: int | None = -1

    def fit_dataset(self, dataset: Dataset, on_progress: OnProgress = None) -> Self:
        if dataset.cluster is not None:
            raise InputError("Boosting draws single rows, so it cannot respect clusters. Use BaggedSTARNet.")
        settings, seed = self._checked(dataset, self.n_members)
        problem = Problem(settings, dataset, seed, self._thresholds(dataset, seed))
        fit = fit_boosted(problem, dataset, self.n_members, self.device, self.n_jobs, on_progress)
        return self.adopt(dataset.schema, fit, dataset)


_ESTIMATORS = {kind.__name__: kind for kind in (STARNet, BaggedSTARNet, BoostedSTARNet, BlendedSTARNet)}


def load_model(path: PathLike) -> Any:
    """The fitted estimator that `save` or `starnet export` wrote."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the model file {path}: {error.strerror}.") from error
    return model_from_bytes(content, str(path))


def model_from_bytes(content: bytes, name: str = "The stored model") -> Any:
    file = ModelFile.from_bytes(content, name)
    model = _ESTIMATORS[file.estimator](**file.parameters).adopt(file.schema, file.fit)
    model._sketch = file.sketch
    return model
