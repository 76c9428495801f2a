"""Does a score computed on the training rows pick the models that are accurate on the test rows?"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import optuna
import pandas as pd
import plotly.graph_objects as go
from optuna.study import StudyDirection
from optuna.trial import TrialState

from ...data.errors import InputError
from ...data.io.files import PathLike, replacing
from ...data.sources.registry import SOURCES
from ...models import agreement
from ...models.metrics import METRICS, Metric
from ...search.answer import ANSWER_ATTRIBUTE
from ...search.storage.record import StudyRecord
from ..export import export, export_format
from .figure import correlation_figure, titled
from .page import correlation_page
from .trials import StudyTrials

AnyStudy = StudyRecord | optuna.Study

TOP_SHARE = 0.1
CRITERIA = {
    "oob_r2": Metric("OOB R²", higher_is_better=True),
    "r_loss": Metric("R-loss"),
    "dr_loss": Metric("DR loss"),
}


@dataclass(frozen=True)
class CorrelationAnalysis:
    """Every figure is per study: realisations differ too much in scale to be pooled."""

    studies: list[StudyTrials]
    skipped: list[str]

    def __repr__(self) -> str:
        table = self.correlations.to_string(index=False, na_rep="-", float_format="{:.2f}".format)
        return f"OOB R² against test {self.metric.label}\n{table}"

    @property
    def metric(self) -> Metric:
        return self.studies[0].metric

    @property
    def trials(self) -> pd.DataFrame:
        """A row per trial in the figure: its study, state, scores and settings."""
        tables = [
            study.with_pruned.assign(top=study.with_pruned.index < len(study.top)) for study in self.studies
        ]
        return pd.concat(tables, ignore_index=True)

    @property
    def comparison(self) -> pd.DataFrame:
        """The studies side by side: the time spent, and the test metric of the best trial and answer."""
        return pd.DataFrame([_summary(study) for study in self.studies])

    @property
    def correlations(self) -> pd.DataFrame:
        """Pearson and Spearman r between OOB R² and the test metric, with 95% intervals."""
        rows = [
            (study.name, subset, len(trials), *study.pearson(trials), *study.spearman(trials))
            for study in self.studies
            for subset, trials in study.subsets().items()
        ]
        figures = [kind + end for kind in ("pearson", "spearman") for end in ("", "_low", "_high")]
        return pd.DataFrame(rows, columns=["study", "subset", "trials", *figures])

    @property
    def selection(self) -> pd.DataFrame:
        """What each criterion would choose, and its regret: how much worse that is than the best trial."""
        table = pd.DataFrame([row for study in self.studies for row in _choices(study)])
        return table.astype({"trial": "Int64"})

    @property
    def notices(self) -> list[str]:
        return [notice for study in self.studies for notice in _notices(study)] + self.skipped

    @property
    def title(self) -> str:
        return f"Test {self.metric.label} against out-of-bag R²"

    def caption(self) -> str:
        parts = ["A point is a trial; the star is the completed one with the best R²."]
        if shown := sum(len(study.scored_pruned) for study in self.studies):
            parts.append("Hollow points were pruned, and have only their first members.")
        if hidden := sum(len(study.pruned) for study in self.studies) - shown:
            parts.append(f"Pruning removed {hidden} trials, narrowing the range.")
        if any(study.answer_result is not None for study in self.studies):
            parts.append("The dashed line is the search's answer.")
        return " ".join([*parts, "Pearson r with its 95% interval."])

    def figure(self) -> go.Figure:
        return titled(correlation_figure(self.studies), self.title, self.caption())

    def export(self, path: PathLike) -> Path:
        """Write the figure (.html, .png, .svg, .pdf) or the trials (.csv)."""
        if export_format(path) != "html":
            return export(self.figure(), self.trials, path)
        figures = (correlation_figure(self.studies, narrow) for narrow in (False, True))
        with replacing(path) as scratch:
            scratch.write_text(correlation_page(self.title, self.caption(), *figures), encoding="utf-8")
        return Path(path)


def correlate(
    studies: AnyStudy | Iterable[AnyStudy],
    metric: str | None = None,
    top_share: float = TOP_SHARE,
) -> CorrelationAnalysis:
    """Relate out-of-bag R² to a test metric, within each of `studies`.

    `metric` is a key of `METRICS`; by default, the main one that the trials record.
    `top_share` is the share of trials, best R² first, that is also correlated alone.
    """
    if not 0 < top_share <= 1:
        raise InputError(f"The top share must be above 0 and at most 1, not {top_share}.")
    given = [studies] if isinstance(studies, AnyStudy) else list(studies)
    usable, tables, skipped = [], [], []
    for one in given:
        study, table = one.study if isinstance(one, StudyRecord) else one, _scored_trials(one)
        if obstacle := _obstacle(study, table):
            skipped.append(f"{study.study_name} {obstacle}")
        else:
            usable.append(study)
            tables.append(table)
    if not usable:
        raise InputError("\n".join(skipped) or "There is no study to correlate. Run `starnet search demo`.")
    metric = _shared_metric(tables, metric)
    parts = zip(usable, tables, _labels(usable), strict=True)
    return CorrelationAnalysis([_study_trials(*part, metric, top_share) for part in parts], skipped)


def _scored_trials(given: AnyStudy) -> pd.DataFrame:
    """The completed and the pruned. OOB R² is a trial's value, unless that is a loss or one of several."""
    study = given.study if isinstance(given, StudyRecord) else given
    added = {trial.number for trial in given.added_by_hand()} if isinstance(given, StudyRecord) else set()
    recorded = {*CRITERIA, "seconds", *(f"test_{name}" for name in METRICS)}
    by_r2 = study.directions == [StudyDirection.MAXIMIZE]
    rows = [
        {"study": study.study_name, "trial": trial.number, "state": trial.state.name}
        | {"oob_r2": trial.value if by_r2 else None}
        | {name: value for name, value in trial.user_attrs.items() if name in recorded}
        | trial.params
        for trial in study.get_trials(deepcopy=False, states=[TrialState.COMPLETE, TrialState.PRUNED])
        if trial.number not in added
    ]
    return pd.DataFrame(rows)


def _obstacle(study: optuna.Study, trials: pd.DataFrame) -> str | None:
    if trials.empty or not (trials.state == "COMPLETE").any():
        return "has no completed trial yet. Run `starnet worker` to train some."
    if trials.oob_r2.isna().all():
        return "records no out-of-bag R². In a study of your own, optimise a `STARNetObjective`."
    if not _recorded_metrics(trials):
        return (
            "has no ground truth: real data never shows a row's true effect, so there is no test error to "
            "correlate with. Search a benchmark or `demo`, or give a simulation's truth with --test and "
            "--true-effect (in Python, `test=`)."
        )
    if study.metric_names == ["training_r2"]:
        return "trains single networks, which have no out-of-bag rows."
    return None


def _recorded_metrics(trials: pd.DataFrame) -> list[str]:
    completed = trials[(trials.state == "COMPLETE") & trials.oob_r2.notna()]
    return [
        name for name in METRICS if f"test_{name}" in completed and completed[f"test_{name}"].notna().any()
    ]


def _shared_metric(tables: list[pd.DataFrame], wanted: str | None) -> str:
    shared = [name for name in METRICS if all(name in _recorded_metrics(table) for table in tables)]
    if not shared:
        raise InputError("These studies have no test metric in common. Choose one study with --study.")
    if wanted is not None and wanted not in shared:
        raise InputError(f"The trials do not record {wanted!r}. Choose from {', '.join(shared)}.")
    return wanted or shared[0]


def _labels(studies: list[optuna.Study]) -> list[str]:
    """The data's titles where those tell the studies apart, else the studies' names."""
    origins = [(study.user_attrs.get("source"), study.user_attrs.get("realisation")) for study in studies]
    titles = [f"{SOURCES[name].title}, realisation {k}" for name, k in origins if name in SOURCES and k]
    return titles if len(set(titles)) == len(studies) else [study.study_name for study in studies]


def _study_trials(
    study: optuna.Study, table: pd.DataFrame, label: str, metric: str, share: float
) -> StudyTrials:
    trials = study.get_trials(deepcopy=False)
    axes = list(dict.fromkeys(axis for trial in trials for axis in trial.params if axis in table))
    table = table.astype({"oob_r2": float}).sort_values("oob_r2", ascending=False, kind="stable")
    completed = (
        table[table.state == "COMPLETE"].dropna(subset=["oob_r2", f"test_{metric}"]).reset_index(drop=True)
    )
    answer = study.user_attrs.get(ANSWER_ATTRIBUTE)
    pruned = table[table.state == "PRUNED"]
    return StudyTrials(
        study.study_name,
        label,
        completed,
        axes,
        metric,
        share,
        pruned,
        answer if isinstance(answer, dict) else {},
    )


def _summary(study: StudyTrials) -> dict[str, object]:
    best, everything = study.trials.iloc[0], pd.concat([study.trials, study.pruned])
    return {
        "study": study.name,
        "complete": len(study.trials),
        "pruned": len(study.pruned),
        "seconds": everything.seconds.sum() if "seconds" in everything else math.nan,
        "oob_r2": best.oob_r2,
        study.column: best[study.column],
        f"answer_{study.metric_name}": study.answer.get(study.column, math.nan),
    }


def _choices(study: StudyTrials) -> Iterable[dict[str, object]]:
    results = study.trials[study.column]

    def choice(criterion: str, result: float, **more: object) -> dict[str, object]:
        regret = agreement.regret(result, results.to_numpy(), study.metric.higher_is_better)
        return {"study": study.name, "criterion": criterion, study.column: result, "regret": regret, **more}

    for name, criterion in CRITERIA.items():
        # Criteria are compared on the same trials, so one that some trial lacks is left out.
        if name in study.trials and study.trials[name].notna().all():
            scores = study.trials[name]
            chosen = scores.idxmax() if criterion.higher_is_better else scores.idxmin()
            rank = study.spearman(study.trials, name).r
            yield choice(criterion.label, results[chosen], trial=study.trials.trial[chosen], spearman=rank)
    yield choice("at random", results.mean())
    if study.answer_result is not None:
        yield choice("the answer", study.answer_result)


def _notices(study: StudyTrials) -> Iterable[str]:
    if len(study.pruned):
        apart = " They are drawn apart, and count only in the r with pruned." * bool(len(study.scored_pruned))
        yield (
            f"{study.name}: pruning stopped {len(study.pruned)} poor trials and left {len(study.trials)}, "
            f"which narrows the range of OOB R² and tends to weaken r.{apart} "
            "The paper-fast preset prunes nothing."
        )
    for subset, trials in study.subsets().items():
        if math.isnan(study.pearson(trials).r):
            yield (
                f"{study.name}: no r over {subset} ({len(trials)} of {len(study.with_pruned)} trials); "
                f"it takes at least {agreement.MIN_POINTS} whose scores differ."
            )
            return
