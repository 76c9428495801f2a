"""The charts of an evaluation."""

import numpy as np
import plotly.graph_objects as go

from ...models.policy.evaluation import MODEL, Evaluation
from ..style import MUTED, colour, plain, styled

_GUIDE = {"color": MUTED, "width": 1, "dash": "dash"}


def gain_figure(result: Evaluation) -> go.Figure:
    """The Qini curve of each score, with the model's pointwise interval."""
    figure, own = go.Figure(), result.curves.loc[MODEL]
    share = np.r_[0, own.index]
    band = {"fill": "toself", "fillcolor": colour(0, 0.13), "hoverinfo": "skip", "showlegend": False}
    outline = np.r_[0, own["high"], own["low"].iloc[::-1], 0]
    figure.add_scatter(x=np.r_[share, share[::-1]], y=outline, mode="none", **band)
    for index, name in enumerate(result.qini.index):
        gain = np.r_[0, result.curves.loc[name, "estimate"]]
        figure.add_scatter(x=share, y=gain, mode="lines", name=plain(name), line_color=colour(index))
    figure.add_scatter(x=[0, 1], y=[0, own["estimate"].iloc[-1]], mode="lines", name="at random", line=_GUIDE)
    figure.update_xaxes(tickformat=".0%")
    return _finished(figure, "Share of rows treated, highest score first", "Gain for each row of the table")


def toc_figure(result: Evaluation) -> go.Figure:
    figure = go.Figure()
    for index, name in enumerate(result.qini.index):
        gain = result.curves.loc[name, "estimate"]
        excess = gain / gain.index - gain.iloc[-1]
        figure.add_scatter(x=gain.index, y=excess, mode="lines", name=plain(name), line_color=colour(index))
    figure.add_scatter(x=[0, 1], y=[0, 0], mode="lines", name="at random", line=_GUIDE)
    figure.update_xaxes(tickformat=".0%")
    return _finished(figure, "Share of rows treated, highest score first", "Their benefit above the average")


def calibration_figure(result: Evaluation) -> go.Figure:
    figure, groups = go.Figure(), result.calibration
    whiskers = {"array": groups["high"] - groups["estimate"], "thickness": 1.5, "width": 5}
    common = {"x": groups.index, "mode": "markers"}
    figure.add_scatter(y=groups["estimate"], error_y=whiskers, marker_size=9, name="measured", **common)
    marker = {"symbol": "diamond-open", "size": 11, "line_width": 2}
    figure.add_scatter(y=groups["predicted"], marker=marker, name="predicted", **common)
    return _finished(figure.update_xaxes(dtick=1), "Group, from the lowest predicted effect", "Effect")


def _finished(figure: go.Figure, x_title: str, y_title: str) -> go.Figure:
    """The page supplies the headings and the width."""
    return styled(figure, "", "", height=360).update_layout(
        title=None,
        width=None,
        margin={"l": 10, "r": 10, "t": 10, "b": 10},
        legend={"yref": "paper", "y": 1.02},
        xaxis_title=x_title,
        yaxis_title=y_title,
        dragmode=False,
    )
