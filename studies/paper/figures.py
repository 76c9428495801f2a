"""Figures 3 to 6 of the paper."""

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from ...data.errors import InputError
from ...data.sources.registry import SOURCES, load_source
from ...models.metrics import METRICS, holdout_metrics
from ...search.strategy.config import load_preset
from ..correlation.analysis import correlate
from ..style import add_band, colour, styled
from .panels import metric_panels
from .plan import NothingFinished, Plan, Result, RunStudies
from .widths import (
    LINEAR,
    MODELS,
    VARIANTS,
    WIDTHS,
    WITH_PROPENSITY,
    source_title,
    summarise,
    width_trials,
)

CURVE_POINTS = 80
_WIDTH_AXIS = {"type": "log", "tickvals": WIDTHS}
_BAND = "Bands span one standard error of the mean over realisations."


def figure_three(plan: Plan, run: RunStudies) -> list[Result]:
    """Each test metric against width, a line for each variant."""
    training = plan.training()
    scores = summarise(width_trials(plan, run))
    scores = scores[~scores.variant.str.startswith(LINEAR)]
    figure, panels = metric_panels(scores)
    for index, (place, rows) in enumerate(panels):
        for variant, line in rows.groupby("variant", sort=False):
            model = variant.removesuffix(WITH_PROPENSITY)
            shade, dash = VARIANTS.index(model) - 1, "solid" if model == variant else "dash"
            add_band(figure, line.width, line, variant, shade, dash, index == 0, **place)
    figure.update_xaxes(**_WIDTH_AXIS).update_xaxes(title="Width", row=len(panels) // 2)
    styled(
        figure, "Figure 3: test metrics against width", f"{training}. {_BAND}", height=200 + 140 * len(panels)
    )
    return [Result(f"figure3-{training.recipe}", figure, training.stamp(scores))]


def figure_four(plan: Plan, run: RunStudies) -> list[Result]:
    """OOB R² and the test metrics along one run. It takes seconds, so it is not stored as a study."""
    from ...models.estimators import BaggedSTARNet

    if len(plan.sources) > 1 or len(plan.realisations) > 1:
        raise InputError("Figure 4 follows one training run. Give one source and one realisation.")
    training = plan.training(default_recipe="paper")
    source, realisation = (*plan.sources, "ihdp")[0], (*plan.realisations, 9)[0]
    dataset = load_source(source, realisation)
    assert dataset.test is not None
    bag = BaggedSTARNet(
        width=1,
        recipe=training.recipe,
        steps=training.steps,
        n_members=100 if plan.members is None else plan.members,
        n_jobs=plan.n_jobs,
        random_state=plan.seed,
    )
    steps = sorted({max(1, point * training.steps // CURVE_POINTS) for point in range(1, CURVE_POINTS + 1)})
    curves = pd.DataFrame(
        {"step": step, "oob_r2": stage.oob_score_}
        | holdout_metrics(stage.fit_.model.predict(dataset.test.x).outcomes, dataset.test)
        for step, stage in zip(steps, bag.staged_fit(dataset, steps=steps), strict=True)
    )
    caption = (
        f"{training}. One bag of networks of width 1 on {SOURCES[source].title}, realisation {realisation}."
    )
    figure = styled(
        _learning_curves(curves), "Figure 4: fit and test error during training", caption, height=440
    )
    table = training.stamp(curves.assign(source=source, realisation=realisation))
    return [Result(f"figure4-{training.recipe}", figure, table)]


def _learning_curves(curves: pd.DataFrame) -> go.Figure:
    labels = {"oob_r2": "Out-of-bag R²"} | {k: f"Test {m.label}" for k, m in METRICS.items() if k in curves}
    figure = make_subplots(1, len(labels), subplot_titles=[f"<b>{label}</b>" for label in labels.values()])
    for index, (name, label) in enumerate(labels.items()):
        line = {"color": colour(index), "width": 2.5}
        figure.add_scatter(x=curves.step, y=curves[name], name=label, line=line, row=1, col=index + 1)
    figure.update_xaxes(title="Step").update_yaxes(rangemode="tozero")
    return figure.update_annotations(font_size=13).update_layout(showlegend=False)


def figure_five(plan: Plan, run: RunStudies) -> list[Result]:
    """The OOB R² of bags without propensity against width."""
    training = plan.training()
    scores = summarise(width_trials(plan, run, ["bagged"]), ["oob_r2"])
    scores = scores[scores.variant == MODELS["bagged"]]
    lines = {
        source_title(name, rows.realisations.max()): rows
        for name, rows in scores.groupby("source", sort=False)
    }
    figure = make_subplots(1, len(lines), subplot_titles=list(lines))
    for index, (title, line) in enumerate(lines.items()):
        add_band(figure, line.width, line, title, index, legend=False, row=1, col=index + 1)
    figure.update_xaxes(title="Width", **_WIDTH_AXIS).update_yaxes(title="Out-of-bag R²", col=1)
    figure.update_annotations(font_size=13)
    styled(figure, "Figure 5: out-of-bag R² of the bag against width", f"{training}. {_BAND}", height=440)
    return [Result(f"figure5-{training.recipe}", figure, training.stamp(scores))]


def figure_six(plan: Plan, run: RunStudies) -> list[Result]:
    """The same studies as `starnet search ihdp --realisation 8 9 --preset paper-fast`, or `paper`."""
    training = plan.training()
    preset = load_preset("paper" if training.recipe == "paper" else "paper-fast")
    spec = preset.overridden(members=plan.members, steps=plan.steps, seed=plan.seed)
    sources, realisations = plan.sources or ["ihdp"], plan.realisations or [8, 9]
    studies = run([(source, realisation, spec) for source in sources for realisation in realisations])
    if not any(study.study.best_trials for study in studies):
        raise NothingFinished
    analysis = correlate(studies)
    figure = analysis.figure().update_layout(title_subtitle_text=f"{training}. {analysis.caption()}")
    return [Result(f"figure6-{training.recipe}", figure, training.stamp(analysis.trials))]
