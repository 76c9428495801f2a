"""The paper's Figure 6: each trial's test error against its out-of-bag R², with insets on the best."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from .style import INK, MUTED, colour, plain, styled

if TYPE_CHECKING:
    from .correlation import CorrelationAnalysis, StudyTrials

MAX_INSETS = 3
MAIN_WIDTH, INSET_LEFT, INSET_GAP = 0.62, 0.70, 0.17


def correlation_figure(analysis: "CorrelationAnalysis") -> go.Figure:
    figure = go.Figure()
    studies = analysis.studies
    with_insets = [study for study in studies if len(study.top) > 1] if len(studies) <= MAX_INSETS else []
    for index, study in enumerate(studies):
        name = f"{plain(study.label)}: {_r_text(study, study.trials)}"
        _add_trials(figure, study, study.trials, index, axes="", name=name, showlegend=True)
    for position, study in enumerate(with_insets):
        _add_inset(figure, study, studies.index(study), position, len(with_insets))
    figure.add_scatter(x=[None], y=[None], mode="markers", marker=_star(INK), name="chosen by OOB R²")
    figure.update_layout(
        xaxis={"title": "Out-of-bag R²", "domain": [0, MAIN_WIDTH if with_insets else 1]},
        yaxis={"title": f"Test {analysis.metric.label}"},
    )
    styled(figure, f"Test {analysis.metric.label} against out-of-bag R²", analysis.caption())
    if len(studies) > MAX_INSETS:
        figure.update_layout(
            legend={"orientation": "v", "x": 1.02, "y": 1, "yref": "paper", "yanchor": "top"}
        )
    return figure


def _add_trials(
    figure: go.Figure, study: "StudyTrials", trials: pd.DataFrame, index: int, axes: str, **legend: Any
) -> None:
    common = {"xaxis": f"x{axes}", "yaxis": f"y{axes}", "legendgroup": str(index), "showlegend": False}
    dots = {"color": colour(index, 0.6), "size": 9 if axes else 7, "line": {"color": "white", "width": 0.6}}
    if np.isfinite(study.pearson(trials).r):
        ends = trials.oob_r2.agg(["min", "max"]).to_numpy()
        fitted = np.polynomial.Polynomial.fit(trials.oob_r2, trials[study.column], 1)(ends)
        line = {"color": colour(index, 0.55), "width": 1.5, "dash": "dot"}
        figure.add_scatter(x=ends, y=fitted, mode="lines", line=line, hoverinfo="skip", **common)
    for rows, marker, options in ((trials, dots, legend), (trials.head(1), _star(colour(index)), {})):
        figure.add_scatter(
            x=rows.oob_r2.tolist(),
            y=rows[study.column].tolist(),
            mode="markers",
            marker=marker,
            hovertext=[_hover(study, trial) for trial in rows.to_dict("records")],
            hoverinfo="text",
            **common | options,
        )


def _add_inset(figure: go.Figure, study: "StudyTrials", index: int, position: int, count: int) -> None:
    """A magnified panel beside the plot, where it hides no trial, and a frame round what it magnifies."""
    axes = str(position + 2)
    height = (1 - INSET_GAP * (count - 1)) / count
    top = 1 - position * (height + INSET_GAP)
    (x0, x1), (y0, y1) = _padded(study.top.oob_r2), _padded(study.top[study.column])
    frame = {
        "mirror": True,
        "linecolor": colour(index),
        "tickfont": {"size": 11, "color": MUTED},
        "nticks": 5,
    }
    figure.update_layout(
        {
            f"xaxis{axes}": {"domain": [INSET_LEFT, 1], "anchor": f"y{axes}", "range": [x0, x1], **frame},
            f"yaxis{axes}": {"domain": [max(top - height, 0), top], "anchor": f"x{axes}", **frame},
        }
    )
    _add_trials(figure, study, study.top, index, axes)
    figure.add_shape(type="rect", x0=x0, x1=x1, y0=y0, y1=y1, line={"color": colour(index), "width": 1.2})
    figure.add_annotation(
        text=f"<b>{plain(study.label)}, top {study.top_share:.0%}</b><br>{_r_text(study, study.top)}",
        font={"color": colour(index), "size": 12},
        x=INSET_LEFT,
        y=top,
        xref="paper",
        yref="paper",
        xanchor="left",
        yanchor="bottom",
        align="left",
        showarrow=False,
    )


def _padded(values: pd.Series) -> tuple[float, float]:
    margin = 0.1 * (values.max() - values.min()) or 1e-3
    return values.min() - margin, values.max() + margin


def _star(fill: str) -> dict[str, Any]:
    return {"symbol": "star", "size": 15, "color": fill, "line": {"color": INK, "width": 1}}


def _r_text(study: "StudyTrials", trials: pd.DataFrame) -> str:
    r, low, high = study.pearson(trials)
    if np.isnan(r):
        return f"no r from {len(trials)} trial{'s' * (len(trials) != 1)}"
    return f"r = {r:.2f} ({low:.2f} to {high:.2f}), {len(trials)} trials".replace("-", "−")


def _hover(study: "StudyTrials", trial: dict[str, Any]) -> str:
    settings = [f"{name}: {trial[name]}" for name in study.axes if pd.notna(trial[name])]
    scores = [f"OOB R²: {trial['oob_r2']:.4f}", f"test {study.metric.label}: {trial[study.column]:.4f}"]
    lines = "<br>".join(map(plain, scores + settings))
    return f"<b>{plain(study.label)}, trial {trial['trial']}</b><br>{lines}"
