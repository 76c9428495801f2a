"""An objective for users' own `study.optimize`."""

import dataclasses
import math
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, IntDistribution

from ..data.dataset import Dataset
from ..data.errors import InputError
from ..data.prepare import prepare
from ..models.conventions import checked_jobs
from .seeding import Seed, seeded
from .storage.catalog import register_study
from .storage.database import Database
from .storage.url import sqlite_storage
from .strategy.config import load_preset
from .strategy.space import SETTING_NAMES, Params, configuration_key
from .strategy.spec import OBJECTIVES, Spec, check_names
from .trial import Entry, Leg, Result, State
from .workers.pool import check_resources
from .workers.processes import training_objective

METRICS = (*OBJECTIVES, "seconds", "work")


class STARNetObjective:
    """Trains and scores one bag for each trial of an Optuna study of your own.

    Parameters
    ----------
    X, y, treatment, **data : the rows, as for `STARNetSearch.fit`. Or `X` alone, as a `Dataset`.
    space : each setting's list or range, as under `[space]` in a config. By default, those of `config`.
    config : a preset's name or a `Spec`, for its space and the settings that every trial shares.
    metrics : what a trial returns, one or several of "oob_r2" (to maximise), and "r_loss", "dr_loss",
        "seconds" and "work" (to minimise). Test metrics are recorded, and cannot be objectives.
    n_members, steps, random_state, n_jobs, device : as for `STARNetSearch`.

    With "oob_r2" alone, the scores of the first 8 and 24 members are reported to the study's pruner.

    Examples
    --------
    >>> objective = STARNetObjective(X, y, treatment=t, metrics=["oob_r2", "work"])
    >>> study = optuna.create_study(directions=objective.directions)
    >>> study.optimize(objective, n_trials=30)
    >>> objective.model(study.best_trials[0]).effect(X_new)
    """

    def __init__(
        self,
        X: Any,
        y: Any = None,
        *,
        treatment: Any = None,
        space: Mapping[str, Any] | None = None,
        config: str | Spec = "paper-fast",
        metrics: str | Sequence[str] = "oob_r2",
        n_members: int | None = None,
        steps: int | None = None,
        random_state: Seed = "auto",
        n_jobs: int | None = -1,
        device: str = "cpu",
        **data: Any,
    ) -> None:
        self.metrics = [metrics] if isinstance(metrics, str) else list(metrics)
        check_names(self.metrics or [""], METRICS, "metric")
        spec = config if isinstance(config, Spec) else load_preset(config)
        space = spec.space if space is None else space
        shared = {name: value for name, value in spec.training.items() if name not in space}
        own: dict[str, Any] = {
            "portfolio": (),
            "sampler": "random",
            "sampler_options": {},
            "budget": {"trials": 1},
        }
        spec = dataclasses.replace(
            spec, space=space, training=shared, **own, objective="oob_r2", selection_losses=True
        )
        self.spec = seeded(spec.overridden(members=n_members, steps=steps, pruning=False), random_state)
        if self.spec.estimator == "single":
            raise InputError('estimator = "single" has no out-of-bag rows to choose by. Use "bagged".')
        check_resources(1, n_jobs, None, device)
        self.dataset = X if isinstance(X, Dataset) else prepare(X, y, treatment, **data)
        self._hardware = device, checked_jobs(n_jobs)
        self._trainer: Any = None
        self._lock = threading.Lock()

    @property
    def directions(self) -> list[str]:
        """For `optuna.create_study`."""
        return ["maximize" if metric == "oob_r2" else "minimize" for metric in self.metrics]

    def __call__(self, trial: optuna.Trial, **settings: Any) -> float | tuple[float, ...]:
        """`settings` that you suggest or fix yourself take the place of the space's."""
        study = trial.study
        if [direction.name.lower() for direction in study.directions] != self.directions:
            raise InputError(
                f"For {', '.join(self.metrics)}, create the study with directions={self.directions}."
            )
        axes = self.spec.axes.distributions
        suggested = {name: _suggest(trial, name, axes[name]) for name in axes if name not in settings}
        check_names(settings, SETTING_NAMES, "setting")
        params = {
            name: getattr(self.spec.settings(suggested | settings), name) for name in suggested | settings
        }

        def should_prune(members: int, score: float) -> bool:
            if self.metrics != ["oob_r2"]:
                return False
            trial.report(score, members)
            return trial.should_prune()

        result = self._train(params, should_prune)
        figures = {
            "oob_r2": result.score,
            "seconds": result.seconds,
            "work": result.work,
            **result.attributes,
        }
        for name, value in {**figures, "settings": params}.items():
            trial.set_user_attr(name, value)
        if result.state == State.PRUNED:
            raise optuna.TrialPruned
        values = tuple(figures.get(metric, math.nan) for metric in self.metrics)
        return values if len(values) > 1 else values[0]

    def model(self, trial: optuna.trial.FrozenTrial) -> Any:
        """The trial's fitted bag, trained again from its seed."""
        from ..models.estimators import model_from_bytes

        return model_from_bytes(self._train(trial.user_attrs.get("settings", trial.params)).model or b"")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_trainer", "_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _trainer=None, _lock=threading.Lock())

    def _train(self, params: Params, should_prune: Callable[[int, float], bool] = lambda *_: False) -> Result:
        with self._lock:  # `optimize` may call from several threads
            if self._trainer is None:
                # What is fitted once for all trials is kept as in any study, so the scores are a search's.
                folder = tempfile.mkdtemp(prefix="starnet-")
                weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
                database = Database(sqlite_storage(Path(folder, "shared.db")), create=True, temporary=True)
                spec = dataclasses.replace(self.spec, keep_models=1)
                self._trainer = training_objective(
                    register_study(database, self.dataset, spec), *self._hardware
                )
        entry = Entry(0, configuration_key(params), State.RUNNING, None)
        return self._trainer(Leg(entry), lambda fraction: None, should_prune)


def _suggest(trial: optuna.Trial, name: str, axis: Any) -> Any:
    if isinstance(axis, CategoricalDistribution):
        return trial.suggest_categorical(name, axis.choices)
    suggest: Any = trial.suggest_int if isinstance(axis, IntDistribution) else trial.suggest_float
    return suggest(name, axis.low, axis.high, step=axis.step, log=axis.log)
