"""One look for the figures of `correlate` and `reproduce`."""

import html

import numpy as np
import pandas as pd
import plotly.graph_objects as go

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
INK, MUTED, GRID = "#1F2933", "#66727F", "#E9EDF1"

_AXIS = {
    "gridcolor": GRID,
    "linecolor": "#B8C1CA",
    "showline": True,
    "zeroline": False,
    "ticks": "outside",
    "ticklen": 4,
    "tickcolor": "#B8C1CA",
    "automargin": True,
    "title": {"standoff": 10, "font": {"size": 14}},
}
_TEMPLATE = {
    "layout": {
        "font": {"family": "Helvetica, Arial, Liberation Sans, sans-serif", "size": 13, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "colorway": PALETTE,
        "hovermode": "closest",
        "hoverlabel": {"align": "left"},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}


def colour(index: int, opacity: float = 1.0) -> str:
    red, green, blue = bytes.fromhex(PALETTE[index % len(PALETTE)][1:])
    return f"rgba({red},{green},{blue},{opacity})"


def plain(text: object) -> str:
    """Plotly reads tags in its labels; a user's names must stay text."""
    return html.escape(str(text), quote=False)


def styled(figure: go.Figure, title: str, subtitle: str, width: int = 1100, height: int = 640) -> go.Figure:
    return figure.update_layout(
        template=_TEMPLATE,
        width=width,
        height=height,
        margin={"l": 70, "r": 30, "t": 125, "b": 60},
        title={
            "text": f"<b>{plain(title)}</b>",
            "subtitle": {"text": plain(subtitle), "font": {"size": 13, "color": MUTED}},
            "font": {"size": 20},
            "x": 0,
            "xref": "paper",
            "y": 1 - 34 / height,
        },
        legend={"orientation": "h", "x": 0, "y": 0, "yref": "container", "yanchor": "bottom"},
    )


def add_band(
    figure: go.Figure,
    x: pd.Series,
    scores: pd.DataFrame,
    name: str,
    index: int,
    dash: str = "solid",
    legend: bool = True,
    **place: int,
) -> None:
    """A line through the `mean` of `scores`, shaded to one `se` on either side."""
    along, mean, se = x.to_numpy(float), scores["mean"].to_numpy(), scores["se"].fillna(0).to_numpy()
    common = {"legendgroup": name, "name": name, **place}
    outline = {"x": np.r_[along, along[::-1]], "y": np.r_[mean + se, (mean - se)[::-1]], "mode": "none"}
    shade = {"fill": "toself", "fillcolor": colour(index, 0.12), "hoverinfo": "skip", "showlegend": False}
    figure.add_scatter(**outline, **shade, **common)
    line = {"color": colour(index), "dash": dash}
    figure.add_scatter(x=along, y=mean, mode="lines+markers", line=line, showlegend=legend, **common)
