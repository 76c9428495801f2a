"""The report: one self-contained page that says what a study found and how far to trust it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
import plotly.graph_objects as go
from markupsafe import Markup
from optuna.trial import FrozenTrial, TrialState
from plotly.offline import get_plotlyjs

from ...data.dataset import Dataset
from ...data.errors import InputError
from ...data.io.files import PathLike, replacing
from ...models.inference.aipw import ESTIMANDS
from ...models.inference.findings import Findings, analyse
from ...models.inference.heterogeneity import MIN_UNITS_IN_ARM
from ...search.results import Results
from ...search.storage.record import RELEASE
from . import figures as report_figures

_LEADERS = 5


@dataclass(frozen=True)
class SearchRecord:
    name: str
    members: int
    trials: list[FrozenTrial]
    chosen: dict[str, Any]  # the settings of the trial reported on

    @property
    def states(self) -> dict[str, int]:
        return Counter(trial.state.name.lower().replace("fail", "failed") for trial in self.trials)

    @property
    def completed(self) -> list[FrozenTrial]:
        """The chosen trial, then the others from best to worst."""
        trials = (trial for trial in self.trials if trial.state == TrialState.COMPLETE)
        return sorted(trials, key=lambda trial: (trial.params != self.chosen, -trial.values[0]))


def write_report(search: Results, path: PathLike, by: Sequence[str] = ()) -> Findings:
    """Write the report on a stored study or a fitted search, with effects by each covariate named in `by`."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page, so its name must end in .html, unlike {path}.")
    found = search.snapshot()  # read once: workers may be finding better trials meanwhile
    findings = analyse(found.cross_fit, (by,) if isinstance(by, str) else tuple(by))
    record = SearchRecord(
        found.name, found.spec.members, found.study.get_trials(deepcopy=False), found.best.params
    )
    with replacing(path, found.files) as scratch:
        scratch.write_text(render_report(found.dataset, findings, record), encoding="utf-8")
    return findings


def render_report(dataset: Dataset, findings: Findings, search: SearchRecord) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    precision = findings.answer.effect.standard_error if findings.answer else float(dataset.y.std()) / 10
    scale = 100 if dataset.schema.binary else 1
    environment.filters["amount"] = lambda value: _rounded(value * scale, precision * scale)
    environment.filters["percent"] = lambda share: f"{share:.{0 if share >= 0.1 or share == 0 else 1}%}"
    environment.filters["count"] = lambda value: f"{value:,.0f}"
    return environment.get_template("report.html").render(
        dataset=dataset,
        schema=dataset.schema,
        unit=" percentage points" if dataset.schema.binary else "",
        findings=findings,
        answer=findings.answer,
        search=search,
        leaders=search.completed[:_LEADERS],
        charts={name: _embedded(name, chart) for name, chart in _charts(dataset, findings, search).items()},
        plotly=Markup(get_plotlyjs()),
        estimands=ESTIMANDS,
        balanced=report_figures.BALANCED,
        min_units=MIN_UNITS_IN_ARM,
        release=RELEASE,
    )


def _charts(dataset: Dataset, findings: Findings, search: SearchRecord) -> dict[str, go.Figure]:
    scores = pd.Series({trial.number: trial.value for trial in search.completed}).sort_index()
    charts = {
        "overlap": report_figures.overlap_figure(dataset, findings),
        "search": report_figures.search_figure(scores),
    }
    if (answer := findings.answer) is None:
        return charts
    charts["balance"] = report_figures.balance_figure(answer.balance)
    if (variation := answer.variation) is not None:
        confirmed = variation.tests.model_ranks_well
        charts["quintiles"] = report_figures.quintile_figure(variation.quintiles, answer.effect, confirmed)
        charts["targeting"] = report_figures.targeting_figure(variation.targeting)
        if not variation.tests.model_is_flat:
            charts["drivers"] = report_figures.drivers_figure(variation.drivers, confirmed)
        if dataset.schema.binary:
            for name in ("quintiles", "targeting"):
                charts[name].update_yaxes(tickformat="~%")
    return charts


def _embedded(name: str, figure: go.Figure) -> Markup:
    options = {"displayModeBar": False, "responsive": True, "typesetMath": False}
    return Markup(figure.to_html(options, include_plotlyjs=False, full_html=False, div_id=f"{name}-chart"))


def _rounded(value: float, precision: float) -> str:
    """With as many decimals as give the standard error two digits."""
    decimals = int(np.clip(1 - np.floor(np.log10(max(precision, 1e-12))), 0, 10))
    return f"{value:z,.{decimals}f}".replace("-", "−")
