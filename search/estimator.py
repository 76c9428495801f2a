"""The search as a scikit-learn estimator."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import optuna
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..data.dataset import Dataset
from ..data.errors import InputError
from ..data.files import PathLike
from ..data.prepare import prepare
from ..models.average_effect import average_effect, group_effects
from ..models.doubly_robust import AverageEffect
from .catalog import create_study
from .config import load_config, load_preset
from .database import Database
from .pool import check_resources, run_studies
from .progress import show_progress
from .quiet import quiet_optuna
from .spec import Spec
from .stored import StoredStudy


class STARNetSearch(BaseEstimator):
    """Searches for the bagged STARNet with the best out-of-bag R², and answers from that bag.

    Parameters
    ----------
    preset : "auto", "paper" or "paper-fast".
    config : a TOML file in a preset's form, or a `Spec`, used in place of the preset.
    storage : a database URL, where the search can be resumed and shared. None leaves no file behind.
    study_name : the study's name there. By default, other data or settings get a name of their own.
    n_trials : completed or pruned trials, in place of the preset's budget.
    n_members, steps : networks in each bag and training steps for each, in place of the preset's.
    pruning : False trains every trial to the end.
    timeout : seconds after which the search ends with the best model so far.
    workers : processes that train trials at the same time, sharing `n_jobs` cores (-1: all).
    device : "cpu" or "cuda".
    random_state : fixes bags, weights and proposals. None takes the preset's seed, which is 0 unless set.
    verbose : show progress on standard error.

    Attributes
    ----------
    study_ : the plain `optuna.Study`.
    best_estimator_, best_params_, best_score_ : the chosen bag, its settings and its out-of-bag R².
    oob_outcomes_ : (rows, 2) control and treated outcomes of the rows given to `fit`, each from the
        members that did not train on it. NaN where a row was dropped.
    oob_effect_ : (rows,) their difference.
    dataset_ : the encoded rows, kept for `average_effect` and reports.

    Examples
    --------
    >>> search = STARNetSearch().fit(X, y, treatment=t)
    >>> low, high = search.effect_interval(X_new)
    >>> search.average_effect().estimate
    """

    def __init__(
        self,
        preset: str = "auto",
        *,
        config: PathLike | Spec | None = None,
        storage: str | None = None,
        study_name: str | None = None,
        n_trials: int | None = None,
        n_members: int | None = None,
        steps: int | None = None,
        pruning: bool = True,
        timeout: float | None = None,
        workers: int = 1,
        n_jobs: int = -1,
        device: str = "cpu",
        random_state: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.preset = preset
        self.config = config
        self.storage = storage
        self.study_name = study_name
        self.n_trials = n_trials
        self.n_members = n_members
        self.steps = steps
        self.pruning = pruning
        self.timeout = timeout
        self.workers = workers
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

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
        propensity: Any = None,
        test: tuple[Any, Any] | None = None,
    ) -> Self:
        """Run the search. The arguments are those of `starnet.data.prepare`.

        `test=(X_test, true_effect)` records test metrics on each trial; they play no part in the choice.
        """
        self._spec()  # a wrong option is reported before a large table is encoded
        levels: dict[str, Any] = {"control": control, "treated": treated, "event": event}
        return self.fit_dataset(
            prepare(X, y, treatment, cluster=cluster, propensity=propensity, test=test, **levels)
        )

    def fit_dataset(self, dataset: Dataset) -> Self:
        """Run the search on rows that are already encoded, such as `starnet.data.load_source` gives."""
        spec = self._spec()
        with self._database() as database:
            stored = create_study(database, dataset, spec, self.study_name)
            with show_progress([stored], self.timeout, enabled=self.verbose) as on_progress:
                resources: dict[str, Any] = {
                    "workers": self.workers,
                    "n_jobs": self.n_jobs,
                    "device": self.device,
                }
                run_studies([stored], **resources, timeout=self.timeout, on_progress=on_progress)
            best = stored.best()
            self.best_estimator_ = stored.model(best.number).set_params(n_jobs=self.n_jobs)
            self._oob_outcomes = stored.oob_outcomes(best.number)
            self._propensity = stored.propensity(dataset)
            self.study_ = _in_memory(stored) if self.storage is None else stored.study
        self.dataset_ = dataset
        self.best_params_, self.best_score_ = best.params, best.score
        self.oob_score_ = best.score
        self.oob_outcomes_ = dataset.in_input_order(self._oob_outcomes)
        self.oob_effect_ = self.oob_outcomes_[:, 1] - self.oob_outcomes_[:, 0]
        return self

    def effect(self, X: Any) -> np.ndarray:
        """Each row's treated outcome less its control outcome. For the training rows, see `oob_effect_`."""
        return self._best.effect(X)

    def predict(self, X: Any) -> np.ndarray:
        """`effect`, under the name that pipelines call."""
        return self.effect(X)

    def effect_interval(self, X: Any, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """(low, high) for the mean effect among rows like each one."""
        return self._best.effect_interval(X, level=level)

    def potential_outcomes(self, X: Any) -> np.ndarray:
        """Each row's expected outcome under control and under treatment."""
        return self._best.potential_outcomes(X)

    def predict_table(self, X: Any, level: float = 0.95) -> pd.DataFrame:
        """Both outcomes, the effect and its interval, with the index of `X`."""
        return self._best.predict_table(X, level=level)

    def average_effect(
        self, estimand: str = "ATE", *, propensity: Any = None, level: float = 0.95
    ) -> AverageEffect:
        """The doubly robust "ATE", "ATT" or "ATO". Under poor overlap, `.estimand` says which it became."""
        check_is_fitted(self)
        propensity = self._propensity if propensity is None else propensity
        return average_effect(self.dataset_, self._oob_outcomes, estimand, propensity=propensity, level=level)

    def group_effects(
        self, by: Any, estimand: str = "ATE", *, propensity: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """`average_effect` within groups. `by` is a covariate's name, or one label for each row."""
        check_is_fitted(self)
        propensity = self._propensity if propensity is None else propensity
        return group_effects(
            self.dataset_, self._oob_outcomes, by, estimand, propensity=propensity, level=level
        )

    def save(self, path: PathLike) -> None:
        """Write the best model's file, for `starnet.models.load_model` and `starnet predict`."""
        self._best.save(path)

    @property
    def _best(self) -> Any:
        check_is_fitted(self)
        return self.best_estimator_

    def _spec(self) -> Spec:
        check_resources(self.workers, self.n_jobs, self.timeout, self.device)
        if self.config is not None and self.preset != "auto":
            raise InputError("Give a preset or a config, not both.")
        if self.config is None:
            spec = load_preset(self.preset)
        else:
            spec = self.config if isinstance(self.config, Spec) else load_config(self.config)
        if spec.estimator == "single":
            raise InputError('estimator = "single" has no out-of-bag rows to choose by. Use "bagged".')
        return spec.overridden(
            trials=self.n_trials,
            members=self.n_members,
            steps=self.steps,
            seed=self.random_state,
            pruning=self.pruning,
        )

    @contextmanager
    def _database(self) -> Iterator[Database]:
        with ExitStack() as stack:
            url = self.storage
            if url is None:  # a file all the same, since workers are processes
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="starnet-"))
                url = f"sqlite:///{Path(folder, 'search.db')}"
            yield stack.enter_context(Database(url, create=True))


def _in_memory(stored: StoredStudy) -> optuna.Study:
    memory = optuna.storages.InMemoryStorage()
    with quiet_optuna():
        optuna.copy_study(from_study_name=stored.name, from_storage=stored.database.optuna, to_storage=memory)
    return optuna.load_study(study_name=stored.name, storage=memory)
