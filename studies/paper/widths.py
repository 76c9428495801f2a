"""The trials that Table I and Figures 3 and 5 share: every variant at every width, on each benchmark."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
from optuna.trial import TrialState

from ...data.errors import InputError
from ...data.sources.registry import SOURCES, check_source
from ...search.storage.record import StudyRecord
from ...search.strategy.spec import Spec
from .plan import NothingFinished, Plan, RunStudies

WIDTHS = [1, 2, 4, 8, 16, 32, 64]
MODELS = {"single": "STARNet", "bagged": "Bagging", "boosted": "Boosting"}
LINEAR = "Linear"
WITH_PROPENSITY = " + propensity"
VARIANTS = [model + suffix for suffix in ("", WITH_PROPENSITY) for model in (LINEAR, *MODELS.values())]


@dataclass(frozen=True)
class Benchmark:
    members: int
    metrics: tuple[str, str]


BENCHMARKS = {
    "ihdp": Benchmark(10, ("ate_error", "pehe")),
    "jobs": Benchmark(50, ("att_error", "policy_risk")),
    "twins": Benchmark(50, ("ate_error", "auc")),
    "news": Benchmark(10, ("ate_error", "pehe")),
}
NOT_IN_THE_PAPER = Benchmark(10, ("ate_error", "pehe"))
DEFAULT_SOURCES = ("ihdp", "jobs", "twins")  # NEWS takes many times longer than these together


def benchmark(source: str) -> Benchmark:
    return BENCHMARKS.get(source, NOT_IN_THE_PAPER)


def width_trials(plan: Plan, run: RunStudies, estimators: Sequence[str] = tuple(MODELS)) -> pd.DataFrame:
    """A row per trial. A realisation counts only once every variant has completed on it."""
    studies = run(
        [
            (source, realisation, _spec(plan, source, estimator))
            for source in dict.fromkeys(plan.sources or DEFAULT_SOURCES)
            for realisation in _realisations(plan, source)
            for estimator in estimators
        ]
    )
    rows = {study: list(_trial_rows(study)) for study in studies}
    unfinished = {_data_of(study) for study in studies if len(rows[study]) < study.spec.size}
    finished = [row for study in studies if _data_of(study) not in unfinished for row in rows[study]]
    if not finished:
        raise NothingFinished
    if unfinished:
        share = f"{len(unfinished)} of {len(set(map(_data_of, studies)))}"
        warnings.warn(f"Left out {share} realisations, where trials are unfinished or failed.", stacklevel=2)
    return pd.DataFrame(finished)


def summarise(trials: pd.DataFrame, metrics: Sequence[str] | None = None) -> pd.DataFrame:
    """Each variant's scores at each width, over the realisations; by default, each source's two metrics."""
    tables = []
    for source, rows in trials.groupby("source", sort=False):
        scores = rows.melt(["source", "variant", "width"], metrics or benchmark(source).metrics, "metric")
        grouped = scores.groupby(["source", "metric", "variant", "width"], dropna=False, sort=False).value
        tables.append(grouped.agg(mean="mean", se="sem", sd="std", median="median", realisations="count"))
    return pd.concat(tables).reset_index().astype({"width": "Int64"})


def source_title(source: str, realisations: int) -> str:
    return f"{SOURCES[source].title}, {realisations} realisation{'' if realisations == 1 else 's'}"


def _realisations(plan: Plan, source: str) -> Sequence[int]:
    """Those asked for that this source has, so that one range can serve several sources."""
    available = range(1, check_source(source).realisations + 1)
    chosen = [number for number in dict.fromkeys(plan.realisations or available) if number in available]
    if not chosen:
        raise InputError(f"{source} has realisations 1 to {len(available)}; choose among those.")
    return chosen


def _spec(plan: Plan, source: str, estimator: str) -> Spec:
    training = plan.training()
    shapes = [{"layers": 0, "width": 1}] * (estimator == "single") + [
        {"layers": 1, "width": w} for w in WIDTHS
    ]
    members = benchmark(source).members if plan.members is None else plan.members
    return Spec(
        name=f"widths-{training.recipe}-{estimator}",
        space={"layers": [0, 1], "width": WIDTHS, "propensity": [False, True]},
        portfolio=[shape | {"propensity": flag} for shape in shapes for flag in (False, True)],
        sampler="portfolio",
        training={"activation": "tanh", "l2": 1e-3, "recipe": training.recipe, "steps": training.steps},
        estimator=estimator,
        members=1 if estimator == "single" else members,
        seed=plan.seed,
        keep_models=0,
        selection_losses=False,
    )


def _data_of(study: StudyRecord) -> tuple[str, int]:
    return study.about["source"], study.about["realisation"]


def _trial_rows(study: StudyRecord) -> Iterator[dict[str, object]]:
    source, realisation = _data_of(study)
    trials = study.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    for trial in sorted(trials, key=lambda trial: (trial.params["propensity"], trial.params["width"])):
        model = MODELS[study.spec.estimator] if trial.params["layers"] else LINEAR
        yield {
            "source": source,
            "realisation": realisation,
            "variant": model + WITH_PROPENSITY * trial.params["propensity"],
            "width": trial.params["width"] if trial.params["layers"] else float("nan"),
            "oob_r2": float("nan") if study.spec.estimator == "single" else trial.value,
            **{metric: trial.user_attrs[f"test_{metric}"] for metric in benchmark(source).metrics},
        }
