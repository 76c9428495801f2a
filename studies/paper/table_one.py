"""Table I: every variant on every benchmark, beside the published figures and trivial baselines."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from ...data.dataset import Dataset
from ...data.sources.registry import load_source
from ...models.metrics import METRICS, holdout_metrics
from ..style import INK, colour, styled
from .panels import metric_panels
from .plan import Plan, Result, RunStudies, Training, markdown_table
from .published import TABLE_ONE
from .widths import VARIANTS, benchmark, source_title, summarise, width_trials

SECTIONS = {
    "test": "Width chosen on the test rows",
    "validation": "Width chosen by validation",
    "baseline": "Trivial baselines",
}
_KEYS = ["source", "metric", "variant"]


def table_one(plan: Plan, run: RunStudies) -> list[Result]:
    training = plan.training()
    table = compare(width_trials(plan, run))
    name = f"table1-{training.recipe}"
    return [Result(name, _figure(table, training), training.stamp(table), _markdown(table, training))]


def compare(trials: pd.DataFrame) -> pd.DataFrame:
    """A row per source, metric, variant and way of choosing the width."""
    scores = summarise(trials).sort_values(
        "variant", key=lambda names: names.map(VARIANTS.index), kind="stable"
    )
    higher_is_better = scores.metric.map(lambda metric: METRICS[metric].higher_is_better)
    loss = scores["mean"].mask(higher_is_better, -scores["mean"])
    on_test = scores.loc[loss.groupby([scores[key] for key in _KEYS], sort=False).idxmin()]

    # As in the paper, validation chooses one width for a whole benchmark.
    fit = summarise(trials.dropna(subset="oob_r2"), ["oob_r2"])
    widths = fit.loc[fit.groupby(_KEYS)["mean"].idxmax(), ["source", "variant", "width"]]
    sections = {"test": on_test, "validation": scores.merge(widths), "baseline": _baselines(trials)}
    table = pd.concat(rows.assign(chosen_on=name) for name, rows in sections.items())
    table = table.merge(TABLE_ONE, how="left")
    return table.sort_values(
        "source", key=lambda names: names.factorize()[0], kind="stable", ignore_index=True
    )


def _baselines(trials: pd.DataFrame) -> pd.DataFrame:
    rows = [
        {"source": source, "variant": variant, "width": np.nan, **scores}
        for source, realisation in trials[["source", "realisation"]].drop_duplicates().itertuples(index=False)
        for variant, scores in _trivial_scores(load_source(source, realisation))
    ]
    return summarise(pd.DataFrame(rows)).dropna(subset="mean")


def _trivial_scores(dataset: Dataset) -> Iterator[tuple[str, dict[str, float]]]:
    test = dataset.test
    assert test is not None

    def scores(control: float, treated: float) -> dict[str, float]:
        return holdout_metrics(np.tile([control, treated], (len(test.x), 1)), test)

    y, treated = dataset.y, dataset.treated
    yield "Constant effect: the difference in means", scores(y[~treated].mean(), y[treated].mean())
    if "pehe" in benchmark(dataset.source).metrics:
        yield "Constant effect: the true mean", {"pehe": scores(0, test.truth["effect"].mean())["pehe"]}
    if "policy_risk" in benchmark(dataset.source).metrics:
        yield "Treat everyone", {"policy_risk": scores(0, 1)["policy_risk"]}


def _markdown(table: pd.DataFrame, training: Training) -> str:
    parts = [f"{training}. Mean ± standard error over realisations, with the width in brackets."]
    for source, rows in table.groupby("source", sort=False):
        metrics = benchmark(source).metrics
        header = ["variant", *(title for metric in metrics for title in (METRICS[metric].label, "paper"))]
        lines = []
        for section, title in SECTIONS.items():
            lines.append([f"**{title}**", *[""] * (len(header) - 1)])
            for variant, cells in rows[rows.chosen_on == section].groupby("variant", sort=False):
                by_metric = cells.set_index("metric").reindex(metrics).itertuples()
                lines.append([variant, *(text for cell in by_metric for text in _cell_texts(cell))])
        parts += [f"### {source_title(source, rows.realisations.max())}", markdown_table(header, lines)]
    return "\n\n".join(parts)


def _cell_texts(cell: Any) -> tuple[str, str]:
    def optional(template: str, value: float) -> str:
        return "" if pd.isna(value) else template.format(value)

    ours = optional("{:.3f}", cell.mean) + optional(" ± {:.3f}", cell.se) + optional(" ({})", cell.width)
    return ours, optional("{:.2f}", cell.published) + optional(" ({})", cell.published_width)


def _figure(table: pd.DataFrame, training: Training) -> go.Figure:
    figure, panels = metric_panels(table[table.chosen_on != "baseline"], shared_yaxes=True)
    for index, (place, rows) in enumerate(panels):
        names = rows.variant + np.where(rows.chosen_on == "validation", ", validated", "")
        common = {"y": names, "mode": "markers", "showlegend": index == 0, **place}
        published = {"symbol": "diamond-open", "color": INK, "size": 9}
        figure.add_scatter(
            x=rows.published, marker=published, name="published", legendgroup="paper", **common
        )
        figure.add_scatter(
            x=rows["mean"],
            error_x={"array": rows.se, "width": 0},
            marker={"color": colour(0), "size": 8},
            name="reproduced, ± one standard error",
            legendgroup="ours",
            **common,
        )
    figure.update_yaxes(autorange="reversed", dtick=1)
    caption = f"{training}. Unless validated, each width was chosen on the test rows."
    return styled(figure, "Table I, reproduced and published", caption, height=190 + 330 * (len(panels) // 2))
