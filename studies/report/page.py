"""The report as one self-contained page that says what a study found and how far to trust it."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
import plotly.graph_objects as go
from markupsafe import Markup
from optuna.trial import FrozenTrial
from plotly.offline import get_plotlyjs

from ...data.encoding.columns import Column, NumberColumn
from ...models.inference.aipw import ESTIMANDS
from ...models.inference.variation.heterogeneity import MIN_UNITS_IN_ARM
from ...search.results import Snapshot
from . import figures
from .findings import Comparison, Findings
from .methods import describe_methods

_LEADERS = 6


def render_page(found: Snapshot, findings: Findings, charts: dict[str, go.Figure], decision: Markup) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    dataset, errors = found.dataset, [(one.effect.high - one.effect.low) / 4 for one in findings.answered]
    precision, scale = min(errors, default=float(dataset.y.std()) / 10), 100 if dataset.schema.binary else 1
    environment.filters |= {
        "amount": lambda value, error=precision: _rounded(value * scale, error * scale),
        "rounded": _rounded,
        "ratio": lambda value: _rounded(value, max(value / 10, 0.1) if value > 0.1 else 0.01),
        "percent": lambda share: f"{share:.{0 if share >= 0.1 or share == 0 else 1}%}",
        "count": lambda value: f"{value:,.0f}".replace("inf", "∞"),
        "p": lambda value: "< 0.001" if value < 0.001 else f"{value:.{2 if value >= 0.1 else 3}f}",
    }
    environment.globals |= {"schema": dataset.schema, "unit": " percentage points" * dataset.schema.binary}
    trials = found.study.get_trials(deepcopy=False)
    leaders = sorted(_scored(trials), key=lambda trial: (-found.weights.get(trial.number, 0), -_r2(trial)))
    return environment.get_template("report.html").render(
        dataset=dataset,
        findings=findings,
        evidence=findings.evidence,
        decision=decision,
        about=describe_methods(found, findings),
        members=found.spec.members,
        states=Counter(trial.state.name.lower().replace("fail", "failed") for trial in trials),
        leaders=[(trial, _r2(trial), found.weights.get(trial.number, 0)) for trial in leaders[:_LEADERS]],
        charts={name: _embedded(name, chart) for name, chart in charts.items()},
        suffix_of=lambda one: _suffix(findings, one),
        feature_mean=partial(
            _feature_mean, {column.name: column for column in dataset.schema.encoder.columns}
        ),
        plotly=Markup(get_plotlyjs()),
        estimands=ESTIMANDS,
        balanced=figures.BALANCED,
        min_units=MIN_UNITS_IN_ARM,
    )


def page_charts(found: Snapshot, findings: Findings) -> dict[str, go.Figure]:
    """Those that have something to show, by names that suit files."""
    charts = {"search": search_chart(found)}
    if len(findings.answered) > 1 or any(one.groups for one in findings.answered):
        charts["forest"] = figures.forest_figure(findings)
    for one in findings.detailed:
        names, curves = ["overlap"] * figures.chances_vary(one), []
        if one.refusal is None:
            names += [
                "balance",
                *(["quintiles", "targeting"] * bool(one.tests)),
                *(["drivers"] * bool(one.named_drivers)),
            ]
            curves = one.curves
        suffix = _suffix(findings, one)
        charts |= {name + suffix: figures.OF_A_COMPARISON[name](one) for name in names}
        charts |= {f"curve{n}{suffix}": figures.curve_figure(one, curve) for n, curve in enumerate(curves, 1)}
    return charts


def search_chart(found: Snapshot) -> go.Figure:
    scored = _scored(found.study.get_trials(deepcopy=False))
    return figures.search_figure(pd.Series({trial.number: _r2(trial) for trial in scored}))


def _scored(trials: list[FrozenTrial]) -> list[FrozenTrial]:
    """A trial that was stopped early has a score too, and may have a share in the answer."""
    return [trial for trial in trials if trial.state.is_finished() and np.isfinite(_r2(trial))]


def _r2(trial: FrozenTrial) -> float:
    return trial.user_attrs.get("oob_r2", np.nan if trial.value is None else trial.value)


def _suffix(findings: Findings, one: Comparison) -> str:
    return f"-arm{one.arms[0]}" if len(findings.comparisons) > 1 else ""


def _embedded(name: str, figure: go.Figure) -> Markup:
    options: dict[str, Any] = {"displayModeBar": False, "responsive": True}
    return Markup(figure.to_html(options, include_plotlyjs=False, full_html=False, div_id=f"{name}-chart"))


def _feature_mean(columns: dict[str, Column], feature: str, mean: float) -> str:
    column = columns.get(feature)
    if not isinstance(column, NumberColumn):
        return f"{mean:z.1%}"
    return f"{pd.Timestamp(mean, unit='D'):%Y-%m-%d}" if column.is_date else _rounded(mean, column.scale / 4)


def _rounded(value: float, precision: float) -> str:
    """With as many decimals as give the standard error two digits."""
    if not np.isfinite(value):
        return "–" if np.isnan(value) else "∞"
    decimals = int(np.clip(1 - np.floor(np.log10(max(precision, 1e-12))), 0, 10))
    return f"{value:z,.{decimals}f}".replace("-", "−")
