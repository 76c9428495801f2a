"""The paper's Figure 6: each trial's test error against its out-of-bag R², with insets on the best.

Each study has axes of its own. On shared ones, IHDP's realisation 9 would flatten realisation 8 to a line.
"""

import math
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from ...models.agreement import MIN_POINTS
from ..style import INK, MUTED, colour, plain, styled
from .trials import StudyTrials

GRID_COLUMNS = 4  # more studies than this are drawn small, without insets
MARGINS_PIXELS, GAP_PIXELS = 190, 85

Place = dict[str, int]


def correlation_figure(studies: list[StudyTrials], caption: str) -> go.Figure:
    label = f"Test {studies[0].metric.label}"
    small = len(studies) > GRID_COLUMNS
    insets = not small and any(len(study.top) >= MIN_POINTS for study in studies)
    widths = [1] * GRID_COLUMNS if small else [5, 3] if insets else [1]
    rows = math.ceil(len(studies) / GRID_COLUMNS) if small else len(studies)
    height = max(rows * ((160 if small else 250) + GAP_PIXELS) - GAP_PIXELS, 380)
    figure = make_subplots(
        rows, len(widths), column_widths=widths, vertical_spacing=GAP_PIXELS / height, horizontal_spacing=0.06
    )
    for index, study in enumerate(studies):
        row, column = divmod(index, GRID_COLUMNS) if small else (index, 0)
        place = {"row": row + 1, "col": column + 1}
        _add_panel(figure, study, study.trials, index, plain(study.label), place, "<br>" if small else "   ")
        if insets:
            _add_inset(figure, study, index, place)
    figure.update_xaxes(title="Out-of-bag R²", row=rows).update_yaxes(title=label, col=1)
    styled(figure, f"{label} against out-of-bag R²", caption, height=height + MARGINS_PIXELS)
    return figure.update_layout(showlegend=False, margin_t=140 if small else 125)


def _add_panel(
    figure: go.Figure,
    study: StudyTrials,
    trials: pd.DataFrame,
    index: int,
    title: str,
    place: Place,
    gap: str,
) -> None:
    x, y = trials.oob_r2, trials[study.column]
    if np.isfinite(study.pearson(trials).r):
        ends = np.array([x.min(), x.max()])
        line = {"color": colour(index, 0.7), "width": 1.5, "dash": "dot"}
        fitted = np.polynomial.Polynomial.fit(x, y, 1)(ends)
        figure.add_scatter(x=ends, y=fitted, mode="lines", line=line, hoverinfo="skip", **place)
    dots = {
        "color": colour(index),
        "opacity": np.where(trials.index < len(study.top), 0.9, 0.45).tolist(),
        "size": 9 if len(trials) < 60 else 7.5,
        "line": {"color": "white", "width": 0.7},
    }
    star = {"symbol": "star", "size": 17, "color": "#FFD23F", "line": {"color": INK, "width": 1.2}}
    for shown, marker in ((trials, dots), (trials.head(1), star)):
        hover = [_hover(study, trial) for trial in shown.to_dict("records")]
        points = {"x": shown.oob_r2.tolist(), "y": shown[study.column].tolist(), "cliponaxis": False}
        figure.add_scatter(
            **points, mode="markers", marker=marker, hovertext=hover, hoverinfo="text", **place
        )
    figure.update_xaxes(range=_padded(x, 0.04), **place).update_yaxes(range=_padded(y, 0.08), **place)
    heading = f'<b><span style="color:{colour(index)}">{title}</span></b>{gap}{_r_text(study, trials)}'
    corner = {"x": 0, "y": 1, "xref": "x domain", "yref": "y domain", "xanchor": "left", "yanchor": "bottom"}
    figure.add_annotation(text=heading, align="left", yshift=4, showarrow=False, **corner, **place)


def _add_inset(figure: go.Figure, study: StudyTrials, index: int, main: Place) -> None:
    """A magnified panel beside the plot, where it hides no trial, and a frame round what it magnifies."""
    place = main | {"col": 2}
    _add_panel(figure, study, study.top, index, f"Top {study.top_share:.0%}", place, "   ")
    frame = {"mirror": True, "linecolor": colour(index), "tickfont": {"color": MUTED}, "nticks": 6}
    figure.update_xaxes(**frame, **place).update_yaxes(**frame, **place)
    tint = {"type": "rect", "fillcolor": colour(index, 0.05), "layer": "below"}
    whole = {"x0": 0, "x1": 1, "y0": 0, "y1": 1, "xref": "x domain", "yref": "y domain"}
    figure.add_shape(line={"width": 0}, **whole, **tint, **place)
    x0, x1 = _padded(study.top.oob_r2, 0.018, of=study.trials.oob_r2)
    y0, y1 = _padded(study.top[study.column], 0.05, of=study.trials[study.column])
    figure.add_shape(x0=x0, x1=x1, y0=y0, y1=y1, line={"color": colour(index), "width": 1}, **tint, **main)


def _padded(values: pd.Series, share: float, of: pd.Series | None = None) -> tuple[float, float]:
    """The range of `values`, widened by a share of itself, or `of` another."""
    margin = share * np.ptp(values if of is None else of) or 1e-3
    return values.min() - margin, values.max() + margin


def _r_text(study: StudyTrials, trials: pd.DataFrame) -> str:
    r, low, high = study.pearson(trials)
    if np.isnan(r):
        return f"no r from {len(trials)} trial{'' if len(trials) == 1 else 's'}"
    detail = f"({low:.2f} to {high:.2f}), {len(trials)} trials".replace("-", "−")
    return f"<b>r = {r:.2f}</b> ".replace("-", "−") + f'<span style="color:{MUTED}">{detail}</span>'


def _hover(study: StudyTrials, trial: dict[str, Any]) -> str:
    settings = [f"{name}: {trial[name]}" for name in study.axes if pd.notna(trial[name])]
    scores = [f"OOB R²: {trial['oob_r2']:.4f}", f"test {study.metric.label}: {trial[study.column]:.4f}"]
    lines = "<br>".join(map(plain, scores + settings))
    return f"<b>{plain(study.label)}, trial {trial['trial']}</b><br>{lines}"
