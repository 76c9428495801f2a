"""How often the 95% interval holds the true average effect, and how often a constant effect is said to vary.

python -m benchmarks.coverage [--runs 500] [--cases binary clustered] [--auto | --settings width=8 steps=1000]

Finished runs are kept in --results, so the same command resumes.
"""

import argparse
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from starnet.data import Dataset
from starnet.data.prepare import prepare
from starnet.data.sources.simulators import CONFOUNDED, FAMILIES
from starnet.models.inference.analysis import CrossFit
from starnet.models.inference.averages import supported_effect
from starnet.models.inference.heterogeneity import assess_heterogeneity
from starnet.studies.paper.plan import markdown_table

SMALL_BAG = {"layers": 1, "width": 8, "l2": 3e-3, "n_members": 20, "steps": 300}
COLUMNS = 6
CLUSTER_SIZE = 5
SUMMARY = {
    "ate": ("as ATE", ".0%"),
    "covered": ("coverage", ".1%"),
    "att_covered": ("of ATT", ".1%"),
    "error": ("bias", ".3f"),
    "raw_error": ("unadjusted bias", ".3f"),
    "width": ("width", ".3f"),
    "varies": ("said to vary", ".1%"),
}


class Sample(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    treated: np.ndarray
    effect: np.ndarray
    propensity: np.ndarray
    cluster: np.ndarray | None = None


Case = Callable[[np.random.Generator, int], Sample]


def from_family(name: str) -> Case:
    def case(rng: np.random.Generator, rows: int) -> Sample:
        x, baseline, effect, propensity = FAMILIES[name](rng, (rows, COLUMNS))
        treated = rng.random(rows) < propensity
        return Sample(x, baseline + treated * effect + rng.standard_normal(rows), treated, effect, propensity)

    return case


def binary(rng: np.random.Generator, rows: int) -> Sample:
    x, baseline, shift, propensity = FAMILIES["weak"](rng, (rows, COLUMNS))
    treated = rng.random(rows) < propensity
    control_risk, treated_risk = expit(baseline - 1), expit(baseline - 1 + shift)
    y = rng.random(rows) < np.where(treated, treated_risk, control_risk)
    return Sample(x, y.astype(float), treated, treated_risk - control_risk, propensity)


def clustered(rng: np.random.Generator, rows: int) -> Sample:
    """A unit's visits share its treatment, half of their noise and all but one covariate."""
    cluster = np.arange(rows) // CLUSTER_SIZE
    units = cluster[-1] + 1
    x, baseline, effect, propensity = (part[cluster] for part in FAMILIES["constant"](rng, (units, COLUMNS)))
    x[:, -1] = rng.standard_normal(rows)
    treated = rng.random(units)[cluster] < propensity
    noise = (rng.standard_normal(units)[cluster] + rng.standard_normal(rows)) / np.sqrt(2)
    return Sample(x, baseline + x[:, -1] / 2 + treated * effect + noise, treated, effect, propensity, cluster)


def poor_overlap(rng: np.random.Generator, rows: int) -> Sample:
    """A quarter of the rows have under a 2.5% chance of one arm, and a larger effect than the rest."""
    x, baseline, _, _ = FAMILIES["null"](rng, (rows, COLUMNS))
    propensity = expit(3 * x[:, 0] - x[:, 1])
    treated = rng.random(rows) < propensity
    effect = 1 + 0.5 * np.abs(x[:, 0])
    return Sample(x, baseline + treated * effect + rng.standard_normal(rows), treated, effect, propensity)


CASES: dict[str, Case] = {
    "continuous": from_family("nonlinear"),
    "binary": binary,
    "clustered": clustered,
    "poor-overlap": poor_overlap,
    "constant": from_family("constant"),
    **{name: from_family(name) for name in CONFOUNDED},
}
DEFAULT_CASES = ["continuous", "binary", "clustered", "poor-overlap", "constant"]
CONSTANT_EFFECT = {"constant", "clustered"}


@cache
def truths(case: str) -> dict[str, float]:
    """Each estimand's value in the population, from two million rows."""
    sample = CASES[case](np.random.default_rng(2**31), 2_000_000)
    e = sample.propensity.astype(float)
    tilts = {"ATE": None, "ATT": e, "ATO": e * (1 - e)}
    return {
        name: float(np.average(sample.effect.astype(float), weights=tilt)) for name, tilt in tilts.items()
    }


def draw(case: str, seed: int, rows: int) -> Dataset:
    sample = CASES[case](np.random.default_rng([seed, list(CASES).index(case)]), rows)
    return prepare(sample.x, sample.y, sample.treated, cluster=sample.cluster)


def out_of_bag(dataset: Dataset, settings: dict[str, Any] | None, seed: int, jobs: int) -> np.ndarray:
    from starnet.models import BaggedSTARNet
    from starnet.search import STARNetSearch

    model = STARNetSearch() if settings is None else BaggedSTARNet(**settings)
    return model.set_params(random_state=seed, n_jobs=jobs).fit_dataset(dataset).oob_outcomes_


def score(case: str, dataset: Dataset, outcomes: np.ndarray, test_variation: bool) -> dict[str, Any]:
    evidence = CrossFit(dataset, outcomes).evidence
    effect, on_treated = supported_effect(evidence, "ATE"), supported_effect(evidence, "ATT")
    truth = truths(case)
    tests = assess_heterogeneity(dataset, evidence) if test_variation else None
    return {
        "ate": effect.estimand == "ATE",
        "covered": effect.low <= truth[effect.estimand] <= effect.high,
        "att_covered": on_treated.low <= truth[on_treated.estimand] <= on_treated.high,
        "error": effect.estimate - truth[effect.estimand],
        "raw_error": dataset.y[dataset.treated].mean() - dataset.y[~dataset.treated].mean() - truth["ATE"],
        "width": effect.high - effect.low,
        "varies": None if tests is None else bool(tests.varies),
    }


def summary(runs: pd.DataFrame) -> str:
    rows = []
    for case, group in runs.groupby("case", sort=False):
        mean = group[list(SUMMARY)].astype(float).mean()
        cells = ["" if np.isnan(mean[key]) else format(mean[key], form) for key, (_, form) in SUMMARY.items()]
        rows.append([case, str(len(group)), *cells])
    return markdown_table(["case", "runs", *(label for label, _ in SUMMARY.values())], rows)


def setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    return name, value if name in ("activation", "recipe") else json.loads(value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=DEFAULT_CASES)
    parser.add_argument("--settings", nargs="+", type=setting, default=[], metavar="NAME=VALUE")
    parser.add_argument("--auto", action="store_true", help="run the default search on each simulation")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--results", type=Path, default=Path("build/coverage.jsonl"))
    args = parser.parse_args()

    settings = None if args.auto else SMALL_BAG | dict(args.settings)
    setup = json.dumps({"rows": args.rows, "model": settings or "auto"}, sort_keys=True)
    args.results.parent.mkdir(parents=True, exist_ok=True)
    with args.results.open("a+", buffering=1) as log:
        log.seek(0)
        done = {(run["case"], run["seed"]): run for run in map(json.loads, log) if run["setup"] == setup}
        wanted = [(case, seed) for seed in range(args.runs) for case in args.cases]
        for case, seed in (key for key in wanted if key not in done):
            dataset = draw(case, seed, args.rows)
            outcomes = out_of_bag(dataset, settings, seed, args.jobs)
            result = score(case, dataset, outcomes, case in CONSTANT_EFFECT | {"continuous"})
            done[case, seed] = {"setup": setup, "case": case, "seed": seed, **result}
            print(json.dumps(done[case, seed]), file=log)
    print(f"{setup}\n")
    print(summary(pd.DataFrame([done[key] for key in wanted])))


if __name__ == "__main__":
    main()
