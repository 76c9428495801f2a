"""The grid of panels that Table I's figure and Figure 3 share."""

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from ...models.metrics import METRICS
from .widths import benchmark, source_title

Panel = tuple[dict[str, int], pd.DataFrame]


def metric_panels(scores: pd.DataFrame, shared_yaxes: bool = False) -> tuple[go.Figure, list[Panel]]:
    """A row of panels for each source and a column for each of its metrics, with each panel's scores."""
    panels, titles = [], []
    for row, (source, rows) in enumerate(scores.groupby("source", sort=False), start=1):
        for column, metric in enumerate(benchmark(source).metrics, start=1):
            panels.append(({"row": row, "col": column}, rows[rows.metric == metric]))
            titles.append(
                f"<b>{METRICS[metric].label}</b> on {source_title(source, rows.realisations.max())}"
            )
    count = len(panels) // 2
    figure = make_subplots(
        count,
        2,
        shared_yaxes=shared_yaxes,
        subplot_titles=titles,
        vertical_spacing=0.26 / count,
        horizontal_spacing=0.07,
    )
    return figure.update_annotations(font_size=13), panels
