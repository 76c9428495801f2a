"""The paper's Figure 6: each trial's test error against its out-of-bag R², with insets on the best.

Each study has axes of its own. On shared ones, IHDP's realisation 9 would flatten realisation 8 to a line.
"""

import math
import textwrap
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from ...models.agreement import MIN_POINTS
from ..style import INK, MUTED, colour, plain, styled
from .trials import StudyTrials

GRID_COLUMNS = 4  # more studies than this are drawn small, without insets
GAP_PIXELS = 85
_MARGINS = {"l": 70, "r": 30, "t": 55, "b": 60}

Place = dict[str, int]


def correlation_figure(studies: list[StudyTrials], narrow: bool = False, insets: bool = True) -> go.Figure:
    """With no title. A `narrow` one has a single column, with each inset under its study."""
    small = len(studies) > GRID_COLUMNS
    has_inset = [insets and not small and len(study.top) >= MIN_POINTS for study in studies]
    insets = any(has_inset)
    widths = [1] if narrow else [1] * GRID_COLUMNS if small else [5, 3] if insets else [1]
    rows = len(studies) + sum(has_inset) if narrow else math.ceil(len(studies) * (1 + insets) / len(widths))
    gap = GAP_PIXELS + 15 * narrow
    height = max(rows * ((160 if small else 250) + gap) - gap, 380)
    figure = make_subplots(
        rows, len(widths), column_widths=widths, vertical_spacing=gap / height, horizontal_spacing=0.06
    )
    places = ({"row": row + 1, "col": column + 1} for row in range(rows) for column in range(len(widths)))
    for index, study in enumerate(studies):
        place, separator = next(places), "<br>" if small or narrow else "   "
        _add_panel(figure, study, study.trials, index, plain(study.label), place, separator)
        if has_inset[index]:
            _add_inset(figure, study, index, place, next(places))
        elif insets and not narrow:
            next(places)
    figure.update_xaxes(title="Out-of-bag R²", row=None if narrow else rows)
    figure.update_yaxes(title=f"Test {studies[0].metric.label}", col=1)
    margins = _MARGINS | ({"l": 55, "r": 15} if narrow else {})
    styled(figure, "", "", height=height + margins["t"] + margins["b"])
    return figure.update_layout(showlegend=False, margin=margins, title=None, width=None)


def titled(figure: go.Figure, title: str, caption: str, width: int = 1100, letters: int = 150) -> go.Figure:
    """Plotly wraps no text, so the caption is broken at so many `letters`."""
    lines = textwrap.wrap(caption, letters)
    top = 110 + 18 * len(lines)
    styled(figure, title, "", width, figure.layout.height + top - figure.layout.margin.t)
    return figure.update_layout(margin_t=top, title_subtitle_text="<br>".join(map(plain, lines)))


def _add_panel(
    figure: go.Figure,
    study: StudyTrials,
    trials: pd.DataFrame,
    index: int,
    title: str,
    place: Place,
    gap: str,
) -> None:
    whole = trials is study.trials
    pruned = study.scored_pruned if whole else trials.head(0)
    shown = study.with_pruned if whole else trials
    # A race completes too few trials for an r of their own.
    fitted_to = shown if len(trials) < MIN_POINTS else trials
    if np.isfinite(study.pearson(fitted_to).r):
        ends = np.array([fitted_to.oob_r2.min(), fitted_to.oob_r2.max()])
        line = {"color": colour(index, 0.7), "width": 1.5, "dash": "dot"}
        fitted = np.polynomial.Polynomial.fit(fitted_to.oob_r2, fitted_to[study.column], 1)(ends)
        figure.add_scatter(x=ends, y=fitted, mode="lines", line=line, hoverinfo="skip", **place)
    hollow = {"symbol": "circle-open", "size": 8, "color": MUTED, "line": {"width": 1.2}}
    dots = {
        "color": colour(index),
        "opacity": np.where(trials.index < len(study.top), 0.9, 0.45).tolist(),
        "size": 9 if len(trials) < 60 else 7.5,
        "line": {"color": "white", "width": 0.7},
    }
    star = {"symbol": "star", "size": 17, "color": "#FFD23F", "line": {"color": INK, "width": 1.2}}
    for group, marker in ((pruned, hollow), (trials, dots), (trials.head(1), star)):
        if len(group):
            hover = [_hover(study, trial) for trial in group.to_dict("records")]
            points = {"x": group.oob_r2.tolist(), "y": group[study.column].tolist(), "cliponaxis": False}
            figure.add_scatter(
                **points, mode="markers", marker=marker, hovertext=hover, hoverinfo="text", **place
            )
    heights = shown[study.column]
    if whole and (answer := study.answer_result) is not None:
        heights = pd.Series([*heights, answer])
        label = {"text": f" the answer: {answer:.3g}", "textposition": "start", "yanchor": "bottom"}
        figure.add_hline(answer, line={"color": INK, "width": 1.2, "dash": "dash"}, label=label, **place)
    figure.update_xaxes(range=_padded(shown.oob_r2, 0.04), **place)
    figure.update_yaxes(range=_padded(heights, 0.08), **place)
    r_text = _r_text(study, fitted_to) + ", with pruned" * (len(fitted_to) > len(trials))
    heading = f'<b><span style="color:{colour(index)}">{title}</span></b>{gap}{r_text}'
    corner = {"x": 0, "y": 1, "xref": "x domain", "yref": "y domain", "xanchor": "left", "yanchor": "bottom"}
    figure.add_annotation(text=heading, align="left", yshift=4, showarrow=False, **corner, **place)


def _add_inset(figure: go.Figure, study: StudyTrials, index: int, main: Place, place: Place) -> None:
    """A magnified panel beside the plot, where it hides no trial, and a frame round what it magnifies."""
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
    settings = [f"{name}: {trial[name]}" for name in study.axes if pd.notna(trial.get(name))]
    scores = [f"OOB R²: {trial['oob_r2']:.4f}", f"test {study.metric.label}: {trial[study.column]:.4f}"]
    lines = "<br>".join(map(plain, scores + settings))
    pruned = " (pruned)" * (trial["state"] == "PRUNED")
    return f"<b>{plain(study.label)}, trial {trial['trial']}{pruned}</b><br>{lines}"
