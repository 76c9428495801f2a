"""Regularisation biases a plug-in effect, and the fit does not show it: in boosted trees, and in STARNets.

The first half follows Kenneth Lim's post "ML Regularization Bias in Estimating Causal Effects".
"""

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from joblib import Parallel, delayed
from plotly.subplots import make_subplots

from ...data.errors import InputError
from ...data.sources.simulators import simulate
from ...models.inference.aipw import aipw
from ...models.inference.analysis import CrossFit
from ...models.nuisance.propensity import estimate_propensity
from ..style import INK, add_band, colour, styled
from .demand import ELASTICITY, simulate_demand
from .elasticity import fit_elasticities
from .plan import Plan, Result, RunStudies, markdown_table

DEMAND_SEEDS, NETWORK_SEEDS = range(1, 501), range(1, 21)
L2_STRENGTHS = [1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0]
FAMILY, WIDTH, MEMBERS = "targeted", 8, 30
_TRUTH = {"line": {"color": INK, "dash": "dash", "width": 1.2}}
_ESTIMATES = {"plug_in_bias": "plug-in", "doubly_robust_bias": "doubly robust"}


def regularisation_bias(plan: Plan, run: RunStudies) -> list[Result]:
    """Both halves simulate their own data, seeded by the realisation, and store no study."""
    if plan.sources:
        raise InputError("regularisation-bias simulates its own data. Leave out --sources.")
    return [_trees_result(plan), _networks_result(plan)]


def _trees_result(plan: Plan) -> Result:
    seeds = plan.realisations or DEMAND_SEEDS
    fits = pd.concat(Parallel(plan.n_jobs)(delayed(_fit_demand)(seed) for seed in seeds), ignore_index=True)
    caption = (
        f"{len(seeds)} simulated histories of demand. The dashed line is the true elasticity, {ELASTICITY}."
    )
    figure = styled(_trees_figure(fits), "Price elasticity under regularisation", caption)
    rows = [
        [str(model), _mean_and_error(fit.elasticity, 4), _mean(fit.training_rmse), _mean(fit.test_rmse)]
        for model, fit in fits.groupby("model", sort=False)
    ]
    summary = markdown_table(["model", "elasticity", "training RMSE", "test RMSE"], rows)
    markdown = f"{len(seeds)} seeds; the truth is {ELASTICITY}. Mean ± standard error.\n\n{summary}"
    return Result("regularisation-bias-trees", figure, fits, markdown)


def _fit_demand(seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    return pd.DataFrame(fit_elasticities(simulate_demand(rng), simulate_demand(rng))).assign(seed=seed)


def _trees_figure(fits: pd.DataFrame) -> go.Figure:
    models = dict(list(fits.groupby("model", sort=False)))
    cells: list[list[dict[str, int] | None]] = [[{}, None, None] for _ in models]
    cells[0][1:] = [{"rowspan": len(models)}] * 2
    figure = make_subplots(
        len(models), 3, specs=cells, column_widths=[2, 1, 1], vertical_spacing=0.03, horizontal_spacing=0.08
    )
    bins = {"start": fits.elasticity.min(), "size": np.ptp(fits.elasticity) / 59.9}
    for index, (model, fit) in enumerate(models.items()):
        look = {"name": model, "marker_color": colour(index, 0.85), "showlegend": False}
        place = {"row": index + 1, "col": 1}
        figure.add_histogram(x=fit.elasticity, xbins=bins, **look, **place)
        figure.add_vline(ELASTICITY, **_TRUTH, **place)
        label = f"<b>{model}</b><br>mean {fit.elasticity.mean():.4f}"
        corner = {
            "x": 1,
            "y": 1,
            "xref": "x domain",
            "yref": "y domain",
            "align": "right",
            "showarrow": False,
        }
        figure.add_annotation(text=label, font={"color": colour(index), "size": 12}, **corner, **place)
        for column, name in enumerate(("training_rmse", "test_rmse"), start=2):
            if fit[name].notna().any():
                figure.add_box(y=fit[name], boxpoints=False, **look, row=1, col=column)
    low, high = fits.elasticity.min(), fits.elasticity.max()
    figure.update_xaxes(range=[low, high + 0.2 * (high - low)], matches="x", col=1)
    figure.update_xaxes(showticklabels=False, ticks="")
    figure.update_xaxes(title="Estimated elasticity", showticklabels=True, row=len(models), col=1)
    figure.update_yaxes(visible=False, col=1).update_yaxes(title="Training RMSE", col=2)
    return figure.update_yaxes(title="Test RMSE", matches="y2", col=3)


def _networks_result(plan: Plan) -> Result:
    training, seeds = plan.training(), plan.realisations or NETWORK_SEEDS
    fits = pd.concat((_fit_networks(plan, seed) for seed in seeds), ignore_index=True)
    caption = f"{training}. {len(seeds)} confounded simulations; the ATE is 0.5. Bands: a standard error."
    figure = styled(_networks_figure(fits), "The average effect against L2 strength", caption, height=480)
    rows = [
        [f"{l2:g}", _mean(fit.oob_r2), *(_mean_and_error(fit[name], 3) for name in _ESTIMATES)]
        for l2, fit in fits.groupby("l2")
    ]
    summary = markdown_table(["L2", "OOB R²", *(f"{label} bias" for label in _ESTIMATES.values())], rows)
    markdown = f"{training}; {len(seeds)} seeds; the true ATE is 0.5. Mean ± standard error.\n\n{summary}"
    return Result(f"regularisation-bias-starnet-{training.recipe}", figure, training.stamp(fits), markdown)


def _fit_networks(plan: Plan, seed: int) -> pd.DataFrame:
    from ...models.estimators import BaggedSTARNet

    training, dataset = plan.training(), simulate(FAMILY, seed=seed)
    assert dataset.test is not None
    truth, propensity = dataset.test.truth["effect"].mean(), estimate_propensity(dataset)
    bag = BaggedSTARNet(
        width=WIDTH,
        recipe=training.recipe,
        steps=training.steps,
        n_members=MEMBERS if plan.members is None else plan.members,
        n_jobs=plan.n_jobs,
        random_state=plan.seed,
    )
    rows = []
    for l2 in L2_STRENGTHS:
        bag.set_params(l2=l2).fit_dataset(dataset)
        assert bag.fit_.oob_outcomes is not None
        evidence = CrossFit(dataset, bag.fit_.oob_outcomes, propensity).evidence
        corrected = aipw(evidence, "ATE", (1, 0)).contrast("difference", 0.95).estimate
        rows.append((seed, l2, bag.oob_score_, np.nanmean(bag.oob_effect_) - truth, corrected - truth))
    return pd.DataFrame(rows, columns=["seed", "l2", "oob_r2", *_ESTIMATES])


def _networks_figure(fits: pd.DataFrame) -> go.Figure:
    figure = make_subplots(1, 2, horizontal_spacing=0.1)
    for index, (name, label) in enumerate({**_ESTIMATES, "oob_r2": "OOB R²"}.items()):
        line = fits.groupby("l2")[name].agg(mean="mean", se="sem").reset_index()
        add_band(figure, line.l2, line, label, index, row=1, col=1 if name in _ESTIMATES else 2)
    figure.add_hline(0, **_TRUTH, row=1, col=1)
    figure.update_xaxes(title="L2 strength", type="log", tickvals=L2_STRENGTHS, tickformat="~g")
    return figure.update_yaxes(title="Bias of the ATE", col=1).update_yaxes(title="Out-of-bag R²", col=2)


def _mean(values: pd.Series) -> str:
    return f"{values.mean():.3f}" if values.notna().any() else ""


def _mean_and_error(values: pd.Series, digits: int) -> str:
    return f"{values.mean():.{digits}f}" + (f" ± {values.sem():.{digits}f}" if len(values) > 1 else "")
