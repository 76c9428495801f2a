"""The search as a scikit-learn estimator."""

import copy
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Self

import optuna
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..data.dataset import Dataset
from ..data.errors import InputError
from ..data.io.files import PathLike
from ..data.prepare import prepare
from .progress import show_progress
from .quiet import quiet_optuna
from .results import Results, Snapshot
from .seeding import Seed, seeded
from .storage.catalog import register_study
from .storage.database import Database
from .storage.url import sqlite_storage, strip_password
from .strategy.config import load_config, load_preset
from .strategy.spec import Spec
from .workers.pool import check_resources, run_studies


@dataclass(repr=False, eq=False)
class STARNetSearch(Results, BaseEstimator):
    """Searches for the bagged STARNets with the best out-of-bag R², and answers from them.

    Parameters
    ----------
    preset : "auto", "thorough", "paper" or "paper-fast".
    config : a TOML file in a preset's form, or a `Spec`, used in place of the preset.
    storage : a database URL, where the search can be resumed and shared. None leaves no file behind.
    study_name : the study's name there. By default, other data or settings get a name of their own.
    n_trials : completed or pruned trials, in place of the preset's budget.
    n_members, steps : networks in each bag and training steps for each, in place of the preset's.
    pruning : False trains every trial to the end.
    sampler : the name of one of Optuna's samplers, in place of the preset's.
    objective : a trial's value, in place of the preset's: "oob_r2", "r_loss" or "dr_loss".
    timeout : seconds after which the search ends with the best model so far.
    workers : processes that train trials at the same time, sharing `n_jobs` cores (-1: all; None: one).
    scheduler : a Dask cluster, client or address, which runs the workers. Other machines need PostgreSQL.
    device : "cpu" or "cuda".
    random_state : fixes bags, weights and proposals. "auto" is the config's seed, which is 0 unless set.
        A `RandomState` or None draws the seed, so that each fit is a new study.
    verbose : show progress on standard error.

    `starnet.search.results.Results` lists what a fitted search holds.

    Examples
    --------
    >>> search = STARNetSearch().fit(X, y, treatment=t)
    >>> low, high = search.effect_interval(X_new)
    >>> search.average_effect().estimate
    """

    preset: str = "auto"
    _: KW_ONLY
    config: PathLike | Spec | None = None
    storage: str | None = None
    study_name: str | None = None
    n_trials: int | None = None
    n_members: int | None = None
    steps: int | None = None
    pruning: bool = True
    sampler: str | None = None
    objective: str | None = None
    timeout: float | None = None
    workers: int = 1
    scheduler: Any = None
    n_jobs: int | None = -1
    device: str = "cpu"
    random_state: Seed = "auto"
    verbose: bool = False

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
        sample_weight: Any = None,
        accept: Collection[str] = (),
        test: tuple[Any, Any] | None = None,
    ) -> Self:
        """Run the search. The arguments are those of `starnet.data.prepare`.

        `test=(X_test, true_effect)` records test metrics on each trial; they play no part in the choice.
        """
        self._spec()  # a wrong option is reported before a large table is encoded
        levels: dict[str, Any] = {"control": control, "treated": treated, "event": event}
        return self.fit_dataset(
            prepare(
                X,
                y,
                treatment,
                cluster=cluster,
                propensity=propensity,
                sample_weight=sample_weight,
                accept=accept,
                test=test,
                **levels,
            )
        )

    def fit_dataset(self, dataset: Dataset) -> Self:
        """Run the search on rows that are already encoded, such as `starnet.data.load_source` gives."""
        spec = seeded(self._spec(), self.random_state)
        with self._database() as database:
            stored = register_study(database, dataset, spec, self.study_name)
            with show_progress([stored], self.timeout, enabled=self.verbose) as on_progress:
                resources: dict[str, Any] = {
                    "workers": self.workers,
                    "n_jobs": self.n_jobs,
                    "device": self.device,
                    "scheduler": self.scheduler,
                }
                run_studies([stored], **resources, timeout=self.timeout, on_progress=on_progress)
            snapshot = Snapshot(stored)
            snapshot.dataset = dataset  # it has the rows' index, which is not stored
            snapshot.detach()
            self._trials = _in_memory(snapshot.study)
            if self.storage is None:
                snapshot.study = self._trials
        self.snapshot_ = snapshot
        return self

    def snapshot(self) -> Snapshot:
        check_is_fitted(self)
        return self.snapshot_

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return BaseEstimator.__repr__(self._without_password(), N_CHAR_MAX)

    def _get_params_html(self, *arguments: Any, **options: Any) -> Any:
        """What a notebook shows."""
        return BaseEstimator._get_params_html(self._without_password(), *arguments, **options)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no password and no connection. Unpickled, the search has a copy of its trials."""
        state = dict(BaseEstimator.__getstate__(self._without_password()))
        if not isinstance(self.scheduler, str):
            state["scheduler"] = None
        if "snapshot_" in state:
            state["snapshot_"] = snapshot = copy.copy(self.snapshot_)
            snapshot.study = self._trials
        return state

    def _without_password(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self), storage=self.storage and strip_password(str(self.storage)))
        return twin

    def _spec(self) -> Spec:
        check_resources(self.workers, self.n_jobs, self.timeout, self.device, self.scheduler)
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
            pruning=self.pruning,
            sampler=self.sampler,
            objective=self.objective,
        )

    @contextmanager
    def _database(self) -> Iterator[Database]:
        with ExitStack() as stack:
            url = self.storage
            if url is None:  # a file all the same, since workers are processes
                # Windows cannot delete a file that is open anywhere, which is no reason to lose the search.
                folder = tempfile.TemporaryDirectory(prefix="starnet-", ignore_cleanup_errors=True)
                url = sqlite_storage(Path(stack.enter_context(folder), "search.db"))
            yield stack.enter_context(Database(url, create=True, temporary=self.storage is None))


def _in_memory(study: optuna.Study) -> optuna.Study:
    with quiet_optuna():
        twin = optuna.create_study(study_name=study.study_name, direction=study.direction)
        twin.set_metric_names(study.metric_names or [])
    for name, value in study.user_attrs.items():
        twin.set_user_attr(name, value)
    twin.add_trials(study.get_trials(deepcopy=False))
    return twin
