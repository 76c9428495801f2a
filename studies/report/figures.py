"""The charts of the report."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from ..style import INK, MUTED, colour, plain, styled
from .findings import Comparison, Findings

BALANCED = 0.1
_MAX_BARS = 15
_MAX_FOREST_ROWS = 60
_LABEL_WIDTH, _MAX_LABEL = 24, 120
_SAME_CHANCE = 0.02  # as a share of the chance itself
_GUIDE = {"color": MUTED, "width": 1, "dash": "dash"}


def forest_figure(findings: Findings) -> go.Figure:
    """Each comparison's average effect, overall and within the groups that were asked for."""
    rows: list[tuple[str, int, Any]] = []
    for index, one in enumerate(findings.answered):
        several = len(findings.comparisons) > 1
        rows.append((one.labels[0] if several else "All rows", index, one.effect))
        if one.on_treated and not several:
            rows.append(("The treated", index, one.on_treated))
        for groups in one.by_group if findings.detailed else []:
            table = groups.effects().dropna(subset="estimate")
            rows += [(f"{groups.name}: {effect.Index}", index, effect) for effect in table.itertuples()]
    rows, (scale, unit) = rows[:_MAX_FOREST_ROWS], _units(findings.comparisons[0])
    figure = go.Figure()
    for place, (_, index, effect) in enumerate(rows):
        estimate, low, high = (scale * value for value in (effect.estimate, effect.low, effect.high))
        marker = {"color": colour(index), "size": 9 if hasattr(effect, "Index") else 13}
        figure.add_scatter(
            x=[estimate],
            y=[-place],
            error_x=_whiskers([estimate], [low], [high]),
            mode="markers",
            marker=marker | {"symbol": "square" if hasattr(effect, "Index") else "diamond"},
            hovertemplate=f"{estimate:,.4g} ({low:,.4g} to {high:,.4g})<extra></extra>",
            showlegend=False,
        )
    figure.add_vline(0, line={"color": INK, "width": 1})
    labels = [label + " (ATO)" * (effect.estimand == "ATO") for label, _, effect in rows]
    return _finished(figure, f"Effect{unit}", None, _label_rows(figure, labels))


def overlap_figure(one: Comparison) -> go.Figure:
    evidence, figure = one.evidence, go.Figure()
    chances = _chances(one)
    edges = np.linspace(0, min(1.0, 2 * chances.max()), 41)
    for index, (arm, label) in enumerate(zip(one.arms[::-1], one.labels[::-1], strict=True)):
        rows = evidence.table.arm == arm
        counts = np.histogram(chances[rows], edges, weights=evidence.sampling_weights[rows])[0]
        name = _wrapped(f"{'Treated' if index else 'Control'}: {label}", 36)
        figure.add_bar(
            x=(edges[1:] + edges[:-1]) / 2,
            y=counts / counts.sum(),
            name=name,
            marker_color=colour(index, 0.6),
        )
    figure.update_layout(barmode="overlay", bargap=0.04)
    figure.update_xaxes(tickformat="~%").update_yaxes(tickformat="~%")
    return _finished(figure, "Chance of treatment", "Share of the arm's rows")


def chances_vary(one: Comparison) -> bool:
    chances = _chances(one)
    return bool(chances.std() > _SAME_CHANCE * min(chances.mean(), 1 - chances.mean()))


def balance_figure(one: Comparison) -> go.Figure:
    sizes = one.balance[["before", "after"]].abs()
    worst = sizes.iloc[np.argsort(-sizes.max(axis=1).to_numpy(), kind="stable")[:_MAX_BARS]]
    figure = go.Figure()
    for name, marker in (
        ("before", {"color": MUTED, "symbol": "circle-open", "size": 9}),
        ("after", {"color": colour(0), "size": 9}),
    ):
        figure.add_scatter(
            x=worst[name], y0=0, dy=-1, mode="markers", name=f"{name.capitalize()} weighting", marker=marker
        )
    figure.add_vline(BALANCED, line=_GUIDE).update_xaxes(rangemode="tozero")
    return _finished(figure, "Standardised difference", None, max(360, _label_rows(figure, worst.index) + 40))


def quintile_figure(one: Comparison) -> go.Figure:
    figure, labels, (scale, unit) = go.Figure(), list(one.quintiles.index), _units(one)
    estimate, low, high, predicted = (
        scale * one.quintiles[name] for name in ("estimate", "low", "high", "predicted")
    )
    whiskers = _whiskers(estimate, low, high)
    figure.add_scatter(x=labels, y=estimate, error_y=whiskers, mode="markers", marker_size=9, name="Measured")
    if one.tests and one.tests.model_ranks_well:
        marker = {"symbol": "diamond-open", "size": 11, "line_width": 2}
        figure.add_scatter(x=labels, y=predicted, mode="markers", marker=marker, name="Predicted")
    constant = [scale * one.effect.estimate] * len(labels)
    figure.add_scatter(x=labels, y=constant, mode="lines", line=_GUIDE, name="Constant effect")
    return _finished(figure, "Rows, by predicted effect", f"Effect{unit}")


def targeting_figure(one: Comparison) -> go.Figure:
    (scale, unit), curve = _units(one), one.targeting.set_index("share")
    figure = _banded(
        scale * curve["gain"], scale * curve["low"], scale * curve["high"], "Highest predicted first"
    )
    figure.add_scatter(
        x=curve.index, y=scale * curve["at_random"], mode="lines", line=_GUIDE, name="At random"
    )
    return _finished(
        figure.update_xaxes(tickformat=".0%"), "Share of rows treated", f"Change in the mean{unit}"
    )


def curve_figure(one: Comparison, curve: pd.DataFrame) -> go.Figure:
    scale, unit = _units(one)
    figure = _banded(scale * curve["estimate"], scale * curve["low"], scale * curve["high"], "Effect")
    average = [scale * one.effect.estimate] * len(curve)
    figure.add_scatter(x=curve.index, y=average, mode="lines", line=_GUIDE, name="Average effect")
    return _finished(figure, _wrapped(str(curve.index.name), 36), f"Effect{unit}")


def drivers_figure(one: Comparison) -> go.Figure:
    top, (scale, unit) = one.drivers.iloc[:8], _units(one)
    colours = np.where(top["confirmed"], colour(0), "#B8C1CA")
    figure = go.Figure(go.Bar(x=scale * top["spread"], y0=0, dy=-1, orientation="h", marker_color=colours))
    figure.update_xaxes(rangemode="nonnegative")
    return _finished(figure, f"Spread{unit or ' of the effect'}", None, _label_rows(figure, top.index))


def search_figure(scores: pd.Series) -> go.Figure:
    """`scores` holds each trial's out-of-bag R², indexed by its number."""
    figure = go.Figure()
    figure.add_scatter(x=scores.index, y=scores, mode="markers", marker_color=colour(0, 0.6), name="Trial")
    line = {"color": colour(1), "shape": "hv"}
    figure.add_scatter(x=scores.index, y=scores.cummax(), mode="lines", line=line, name="Best so far")
    figure.update_xaxes(dtick=1 if scores.index.max() < 10 else None)
    return _finished(figure, "Trial", "Out-of-bag R²", height=280)


OF_A_COMPARISON: dict[str, Callable[[Comparison], go.Figure]] = {
    "overlap": overlap_figure,
    "balance": balance_figure,
    "quintiles": quintile_figure,
    "targeting": targeting_figure,
    "drivers": drivers_figure,
}


def _chances(one: Comparison) -> np.ndarray:
    """Of the arm rather than the reference."""
    scores = one.evidence.propensity.scores[:, one.arms]
    return scores[:, 0] / scores.sum(axis=1)


def _units(one: Comparison) -> tuple[int, str]:
    return (100, ", percentage points") if one.evidence.source.schema.binary else (1, "")


def _whiskers(estimate: Sequence[float], low: Sequence[float], high: Sequence[float]) -> dict[str, Any]:
    reach = {"array": np.subtract(high, estimate), "arrayminus": np.subtract(estimate, low)}
    return reach | {"thickness": 1.5, "width": 4}


def _banded(middle: pd.Series, low: pd.Series, high: pd.Series, name: str) -> go.Figure:
    along, figure = middle.index.to_numpy(), go.Figure()
    shade = {"fill": "toself", "fillcolor": colour(0, 0.13), "hoverinfo": "skip", "showlegend": False}
    figure.add_scatter(x=np.r_[along, along[::-1]], y=np.r_[high, low.iloc[::-1]], mode="none", **shade)
    return figure.add_scatter(x=along, y=middle, mode="lines", line_color=colour(0), name=name)


def _wrapped(name: str, width: int = _LABEL_WIDTH) -> str:
    """Names that start alike often end differently, so they are wrapped, and lose only their middle."""
    if len(name) > _MAX_LABEL:
        name = f"{name[: _MAX_LABEL // 2]}…{name[1 - _MAX_LABEL // 2 :]}"
    return "<br>".join(map(plain, textwrap.wrap(name, width)))


def _label_rows(figure: go.Figure, names: Iterable[str]) -> int:
    """Name the rows at y = 0, -1 and so on, and return the height that they need."""
    labels = [_wrapped(name) for name in names]
    figure.update_yaxes(tickvals=-np.arange(len(labels)), ticktext=labels, range=[0.4 - len(labels), 0.6])
    return 80 + len(labels) * (26 + 16 * max(label.count("<br>") for label in labels))


def _finished(figure: go.Figure, x_title: str, y_title: str | None, height: int = 360) -> go.Figure:
    """The page supplies the headings and the width."""
    styled(figure, "", "", height=height).update_layout(
        title=None,
        width=None,
        margin={"l": 10, "r": 20, "t": 10, "b": 10},
        legend={"yref": "paper", "y": 1.02},
        xaxis_title=x_title,
        yaxis_title=y_title,
        dragmode=False,
    )
    digits = {"exponentformat": "none", "separatethousands": True, "title_font_size": 13}
    return figure.update_xaxes(**digits).update_yaxes(**digits)
