"""How often 95% intervals hold the truth, and how often a constant effect is said to vary.

python -m benchmarks.coverage [--runs 200] [--cases binary clustered] [--auto | --settings width=8 steps=1000]

Each run's out-of-bag outcomes and scores are kept in --results, so the same command resumes, and --rescore
repeats the inference without training again.
"""

import argparse
import json
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from starnet.data import Dataset, DataWarning
from starnet.data.dataset import two_arm_chances
from starnet.data.io.files import replacing
from starnet.data.prepare import prepare
from starnet.data.sources.simulators import CONFOUNDED, FAMILIES
from starnet.models.inference.analysis import Analysis, CrossFit
from starnet.models.inference.variation.heterogeneity import (
    assess_heterogeneity,
    effects_by_quintile,
    targeting_curve,
)
from starnet.studies.paper.plan import markdown_table

SMALL_BAG = {"layers": 1, "width": 8, "l2": 3e-3, "n_members": 20, "steps": 300}
COLUMNS = 6
CLUSTER_SIZE, SITE_SIZE = 5, 25
TABLES = [
    {
        "ate": ("as ATE", ".0%"),
        "covered": ("covers", ".1%"),
        "att": ("the ATT", ".1%"),
        "error": ("bias", "z.3f"),
        "raw_error": ("unadjusted", "z.3f"),
        "width": ("width", ".3f"),
    },
    {
        "means": ("arm means", ".1%"),
        "ratio": ("ratio", ".1%"),
        "odds_ratio": ("odds ratio", ".1%"),
        "slopes": ("slopes", ".1%"),
        "together": ("all arms together", ".1%"),
    },
    {
        "varies": ("said to vary", ".1%"),
        "groups_differ": ("groups said to differ", ".1%"),
        "slope_found": ("slope said to exist", ".1%"),
        "fifths": ("fifths cover", ".1%"),
        "targeting": ("targeting covers", ".1%"),
    },
]


class Sample(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    arm: np.ndarray
    means: np.ndarray  # (rows, arms)
    propensity: np.ndarray  # (rows, arms)
    cluster: np.ndarray | None = None
    weight: np.ndarray | None = None


Case = Callable[[np.random.Generator, int], Sample]


def two_arms(
    rng: np.random.Generator, x: np.ndarray, baseline: np.ndarray, effect: np.ndarray, propensity: np.ndarray
) -> Sample:
    treated = rng.random(len(x)) < propensity
    y = baseline + treated * effect + rng.standard_normal(len(x))
    return Sample(x, y, treated, np.column_stack([baseline, baseline + effect]), two_arm_chances(propensity))


def from_family(name: str) -> Case:
    return lambda rng, rows: two_arms(rng, *FAMILIES[name](rng, (rows, COLUMNS)))


def with_events(log_odds: float) -> Case:
    def case(rng: np.random.Generator, rows: int) -> Sample:
        x, baseline, shift, propensity = FAMILIES["weak"](rng, (rows, COLUMNS))
        treated, risks = rng.random(rows) < propensity, expit(np.c_[baseline, baseline + shift] + log_odds)
        y = rng.random(rows) < np.where(treated, risks[:, 1], risks[:, 0])
        return Sample(x, y.astype(float), treated, risks, two_arm_chances(propensity))

    return case


def clustered(rng: np.random.Generator, rows: int) -> Sample:
    """A unit's visits share its treatment, half of their noise and all but one covariate."""
    cluster = np.arange(rows) // CLUSTER_SIZE
    units = cluster[-1] + 1
    x, baseline, effect, propensity = (part[cluster] for part in FAMILIES["constant"](rng, (units, COLUMNS)))
    x[:, -1] = rng.standard_normal(rows)
    treated = rng.random(units)[cluster] < propensity
    noise = (rng.standard_normal(units)[cluster] + rng.standard_normal(rows)) / np.sqrt(2)
    means = np.c_[baseline, baseline + effect] + x[:, -1:] / 2
    return Sample(
        x, means[:, 0] + treated * effect + noise, treated, means, two_arm_chances(propensity), cluster
    )


def sites(rng: np.random.Generator, rows: int) -> Sample:
    """The last covariate is the cluster's number, and each cluster's level drives treatment and outcome."""
    cluster = np.arange(rows) // SITE_SIZE
    x, baseline, effect, _ = FAMILIES["constant"](rng, (rows, COLUMNS))
    x[:, -1], level = cluster, rng.uniform(-1, 1, cluster[-1] + 1)[cluster]
    return two_arms(rng, x, baseline + 2 * level, effect, expit(level + x[:, 0] / 2))._replace(
        cluster=cluster
    )


def poor_overlap(rng: np.random.Generator, rows: int) -> Sample:
    """A quarter of the rows have under a 2.5% chance of one arm, and a larger effect than the rest."""
    x, baseline, _, _ = FAMILIES["null"](rng, (rows, COLUMNS))
    return two_arms(rng, x, baseline, 1 + 0.5 * np.abs(x[:, 0]), expit(3 * x[:, 0] - x[:, 1]))


def four_arms(rng: np.random.Generator, rows: int) -> Sample:
    """Each pair of arms holds other rows than the whole table, with other effects."""
    x, baseline, _, _ = FAMILIES["null"](rng, (rows, COLUMNS))
    propensity = softmax(
        np.outer(x[:, 0], [0.4, -0.4, -0.4, 0.4]) + np.outer(x[:, 1], [0, 0.4, -0.4, 0]), axis=1
    )
    arm = (propensity.cumsum(axis=1)[:, :-1] < rng.random((rows, 1))).sum(axis=1)
    means = baseline[:, None] + np.outer(1 + x[:, 0], [0, 0.5, 1, 1.5])
    return Sample(x, means[np.arange(rows), arm] + rng.standard_normal(rows), arm, means, propensity)


def weighted(rng: np.random.Generator, rows: int) -> Sample:
    """The survey takes fewer of those who gain most, by a covariate and by something unrecorded."""
    x, baseline, _, propensity = FAMILIES["null"](rng, (rows, COLUMNS))
    hidden = rng.random(rows) < 0.3
    sample = two_arms(rng, x, baseline, 1 + hidden + x[:, 2] / 2, propensity)
    return sample._replace(weight=(1 + 2 * hidden) * (0.5 + expit(2 * x[:, 2])))


def missing(rng: np.random.Generator, rows: int) -> Sample:
    """A third of the outcomes are lost, most of all among treated rows that gain much."""
    x, baseline, _, propensity = FAMILIES["null"](rng, (rows, COLUMNS))
    sample = two_arms(rng, x, baseline, 1 + x[:, 2], propensity)
    lost = rng.random(rows) < 0.7 * expit(1.5 * x[:, 2] + sample.arm * (1 + x[:, 0]) - 0.7)
    return sample._replace(y=np.where(lost, np.nan, sample.y))


CASES: dict[str, Case] = {
    "continuous": from_family("nonlinear"),
    "binary": with_events(-1),
    "clustered": clustered,
    "poor-overlap": poor_overlap,
    "constant": from_family("constant"),
    **{name: from_family(name) for name in CONFOUNDED},
    "rare": with_events(-5.5),
    "sites": sites,
    "arms": four_arms,
    "weighted": weighted,
    "missing": missing,
}
CONSTANT_EFFECT = {"constant", "clustered", "sites"}
MODIFIERS = [0, 1, 2]


@cache
def truths(case: str) -> dict[str, Any]:
    """From two million rows: for each estimand the arms' means, and the last arm's slopes on `MODIFIERS`."""
    sample = CASES[case](np.random.default_rng(2**31), 2_000_000)
    e, means = sample.propensity.astype(float), sample.means.astype(float)
    design, found = np.c_[np.ones(len(e)), sample.x[:, MODIFIERS]], {}
    for name, tilt in {
        "ATE": np.ones(len(e)),
        "ATT": e[:, -1],
        "ATO": 1 / (1 / e[:, 0] + 1 / e[:, -1]),
    }.items():
        weights = tilt if sample.weight is None else tilt * sample.weight
        tilted = design.T * weights
        found[name] = np.average(means, axis=0, weights=weights)
        found[name, "slopes"] = np.linalg.solve(tilted @ design, tilted @ (means[:, -1] - means[:, 0]))[1:]
    return found


def draw(case: str, seed: int, rows: int) -> Dataset:
    sample = CASES[case](np.random.default_rng([seed, list(CASES).index(case)]), rows)
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        arm = sample.arm.astype(int)
        return prepare(
            sample.x, sample.y, arm, control=0, cluster=sample.cluster, sample_weight=sample.weight
        )


def out_of_bag(dataset: Dataset, settings: dict[str, Any] | None, seed: int, jobs: int) -> np.ndarray:
    """For the rows with an outcome, and then for those without."""
    from starnet.models import BaggedSTARNet
    from starnet.search import STARNetSearch

    if settings is None:
        fit = STARNetSearch(random_state=seed, n_jobs=jobs).fit_dataset(dataset).cross_fit()
        parts = [fit.oob_outcomes, fit.unobserved_outcomes]
    else:
        bag = BaggedSTARNet(**settings, random_state=seed, n_jobs=jobs).fit_dataset(dataset).fit_
        parts = [bag.oob_outcomes, dataset.unobserved and bag.model.predict(dataset.unobserved.x).outcomes]
    return np.concatenate([part for part in parts if part is not None])


class Replay(Analysis):
    def __init__(self, dataset: Dataset, outcomes: np.ndarray) -> None:
        observed, unobserved = np.split(outcomes, [len(dataset.y)])
        self.fit = CrossFit(dataset, observed, None, unobserved)

    def cross_fit(self) -> CrossFit:
        return self.fit


def covers(found: Any, truth: Any) -> float:
    return float(np.mean((found.low <= truth) & (truth <= found.high)))


def score(case: str, dataset: Dataset, outcomes: np.ndarray) -> dict[str, float]:
    study, truth, last = Replay(dataset, outcomes), truths(case), dataset.n_arms - 1
    effect, on_treated = study.average_effect(arm=last), study.average_effect("ATT", arm=last)
    means, treated_means = truth[effect.estimand], truth[on_treated.estimand]
    arm_means, slopes = (
        study.arm_means(),
        study.effect_modifiers([f"x{j}" for j in MODIFIERS], arm=last).iloc[1:],
    )
    scores = {
        "ate": effect.estimand == "ATE",
        "covered": covers(effect, means[-1] - means[0]),
        "att": covers(on_treated, treated_means[-1] - treated_means[0]),
        "error": effect.estimate - (means[-1] - means[0]),
        "raw_error": np.subtract(*(dataset.y[dataset.arm == arm].mean() - means[arm] for arm in (last, 0))),
        "width": effect.high - effect.low,
        "means": covers(arm_means, truth[arm_means["estimand"].iloc[0]]),
        "slopes": covers(slopes, truth[effect.estimand, "slopes"]),
    }
    if dataset.schema.binary:
        for scale, values in {"ratio": means, "odds_ratio": means / (1 - means)}.items():
            scores[scale] = covers(study.average_effect(scale=scale), values[1] / values[0])
    if last > 1:
        scores["together"] = covers(study.average_effects(), means[1:] - means[0]) == 1
    if case in CONSTANT_EFFECT:
        evidence, constant = study.fit.evidence, means[1] - means[0]
        tests = assess_heterogeneity(evidence, (1, 0))
        curve = targeting_curve(evidence, (1, 0), tests.ranking, effect.estimand).iloc[1:]
        scores |= {
            "varies": tests.varies,
            "groups_differ": np.mean(
                [study.group_effects(f"x{j}")["p_interaction"].iloc[0] < 0.05 for j in MODIFIERS]
            ),
            "slope_found": (slopes["p_value"] < 0.05).mean(),
            "fifths": covers(effects_by_quintile(evidence, (1, 0), tests.ranking, effect.estimand), constant),
            "targeting": covers(curve, constant * curve["share"]),
        }
    return {name: float(value) for name, value in scores.items()}


def summary(runs: pd.DataFrame, columns: dict[str, tuple[str, str]]) -> str:
    rows = []
    for case, group in runs.groupby("case", sort=False):
        mean = group.reindex(columns=list(columns)).mean()
        cells = ["" if np.isnan(mean[key]) else format(mean[key], form) for key, (_, form) in columns.items()]
        rows += [[case, str(len(group)), *cells]] * any(cells)
    return markdown_table(["case", "runs", *(label for label, _ in columns.values())], rows)


def setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    return name, value if name in ("activation", "recipe") else json.loads(value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--settings", nargs="+", type=setting, default=[], metavar="NAME=VALUE")
    parser.add_argument("--auto", action="store_true", help="run the default search on each simulation")
    parser.add_argument("--rescore", action="store_true", help="repeat the inference of finished runs")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--results", type=Path, default=Path("build/coverage"))
    args = parser.parse_args()

    settings = None if args.auto else SMALL_BAG | dict(args.settings)
    model = "auto" if settings is None else "-".join(f"{name}={value}" for name, value in settings.items())
    folder, runs = args.results / f"{args.rows}-{model}", []
    for seed, case in ((seed, case) for seed in range(args.runs) for case in args.cases):
        outcomes, scores = (folder / f"{case}-{seed}.{ending}" for ending in ("npy", "json"))
        if args.rescore or not scores.exists():
            dataset = draw(case, seed, args.rows)
            if not outcomes.exists():
                with replacing(outcomes) as scratch:
                    np.save(scratch, out_of_bag(dataset, settings, seed, args.jobs))
            with replacing(scores) as scratch:
                scratch.write_text(json.dumps(score(case, dataset, np.load(outcomes))))
        runs.append({"case": case} | json.loads(scores.read_text()))
    print(folder.name, *(summary(pd.DataFrame(runs), columns) for columns in TABLES), sep="\n\n")


if __name__ == "__main__":
    main()
