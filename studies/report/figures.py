"""The charts of the report."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from ...data.dataset import Dataset
from ...models.inference.aipw import AverageEffect
from ...models.inference.findings import Findings
from ..style import MUTED, colour, plain, styled

BALANCED = 0.1
_MAX_BARS = 15
_MAX_LABEL = 32
_GUIDE = {"color": MUTED, "width": 1, "dash": "dash"}


def overlap_figure(dataset: Dataset, findings: Findings) -> go.Figure:
    figure, scores = go.Figure(), findings.propensity.scores[:, 1]
    edges = np.linspace(0, min(1.0, 2 * scores.max()), 41)
    arms = (
        ("Control", dataset.schema.arms[0], ~dataset.treated),
        ("Treated", dataset.schema.arms[1], dataset.treated),
    )
    for index, (role, label, rows) in enumerate(arms):
        figure.add_bar(
            x=(edges[1:] + edges[:-1]) / 2,
            y=np.histogram(scores[rows], edges)[0] / rows.sum(),
            name=f"{role}: {plain(label)}",
            marker_color=colour(index, 0.6),
        )
    figure.update_layout(barmode="overlay", bargap=0.04)
    figure.update_xaxes(tickformat="~%").update_yaxes(tickformat="~%")
    return _finished(figure, "Chance of treatment, given the covariates", "Share of the arm's rows")


def balance_figure(balance: pd.DataFrame) -> go.Figure:
    sizes = balance.abs()
    worst = sizes.loc[sizes.max(axis=1).nlargest(_MAX_BARS).index].iloc[::-1]
    figure = go.Figure()
    for name, marker in (
        ("before", {"color": MUTED, "symbol": "circle-open", "size": 9}),
        ("after", {"color": colour(0), "size": 9}),
    ):
        figure.add_scatter(
            x=worst[name], mode="markers", name=f"{name.capitalize()} weighting", marker=marker
        )
    figure.add_vline(BALANCED, line=_GUIDE).update_xaxes(rangemode="tozero")
    return _finished(_label_rows(figure, worst.index), "Difference, in standard deviations", None)


def quintile_figure(quintiles: pd.DataFrame, effect: AverageEffect, with_predictions: bool) -> go.Figure:
    figure, labels = go.Figure(), list(quintiles.index)
    whiskers = {"array": quintiles["high"] - quintiles["estimate"], "thickness": 1.5, "width": 5}
    figure.add_scatter(
        x=labels, y=quintiles["estimate"], error_y=whiskers, mode="markers", marker_size=9, name="Measured"
    )
    if with_predictions:
        marker = {"symbol": "diamond-open", "size": 11, "line_width": 2}
        figure.add_scatter(
            x=labels, y=quintiles["predicted"], mode="markers", marker=marker, name="Predicted"
        )
    figure.add_scatter(
        x=labels, y=[effect.estimate] * len(labels), mode="lines", line=_GUIDE, name="Constant effect"
    )
    return _finished(figure, "Rows, by predicted effect", "Effect")


def targeting_figure(curve: pd.DataFrame) -> go.Figure:
    figure, share = go.Figure(), curve["share"].to_numpy()
    figure.add_scatter(
        x=np.r_[share, share[::-1]],
        y=np.r_[curve["high"], curve["low"].iloc[::-1]],
        mode="none",
        fill="toself",
        fillcolor=colour(0, 0.13),
        hoverinfo="skip",
        showlegend=False,
    )
    figure.add_scatter(
        x=share, y=curve["gain"], mode="lines", line_color=colour(0), name="Highest predicted first"
    )
    figure.add_scatter(x=share, y=curve["at_random"], mode="lines", line=_GUIDE, name="At random")
    return _finished(
        figure.update_xaxes(tickformat=".0%"), "Share of rows treated", "Change in the mean outcome"
    )


def drivers_figure(drivers: pd.Series, confirmed: bool) -> go.Figure:
    top = drivers.iloc[:8].iloc[::-1]
    figure = go.Figure(go.Bar(x=top, orientation="h", marker_color=colour(0) if confirmed else "#B8C1CA"))
    _label_rows(figure, top.index).update_xaxes(tickformat="~%", rangemode="nonnegative")
    return _finished(figure, "Share of the variation in predicted effects", None, height=90 + 28 * len(top))


def search_figure(scores: pd.Series) -> go.Figure:
    """`scores` holds each completed trial's out-of-bag R², indexed by its number."""
    figure = go.Figure()
    figure.add_scatter(x=scores.index, y=scores, mode="markers", marker_color=colour(0, 0.6), name="Trial")
    line = {"color": colour(1), "shape": "hv"}
    figure.add_scatter(x=scores.index, y=scores.cummax(), mode="lines", line=line, name="Best so far")
    figure.update_xaxes(dtick=1 if scores.index.max() < 10 else None)
    return _finished(figure, "Trial", "Out-of-bag R²", height=280)


def _label_rows(figure: go.Figure, names: pd.Index) -> go.Figure:
    labels = [plain(name if len(name) <= _MAX_LABEL else f"{name[: _MAX_LABEL - 1]}…") for name in names]
    return figure.update_yaxes(tickvals=list(range(len(labels))), ticktext=labels)


def _finished(figure: go.Figure, x_title: str, y_title: str | None, height: int = 360) -> go.Figure:
    """The page supplies the headings and the width."""
    return styled(figure, "", "", height=height).update_layout(
        title=None,
        width=None,
        margin={"l": 10, "r": 10, "t": 10, "b": 10},
        legend={"yref": "paper", "y": 1.02},
        xaxis_title=x_title,
        yaxis_title=y_title,
        dragmode=False,
    )
