"""Evaluation and policies against known truth: `python -m benchmarks.decisions [--only PART ...]`.

agreement: Qini and AUTOC beside grf's, on the same scores and rows. Needs `Rscript` with grf.
evaluation: how often the intervals of `evaluate` cover.
policy: how often a policy's own interval covers the true gain of the rule that is returned.
regret: the default search's policies beside grf's and EconML's, on random problems.
speed: a depth-2 tree on a million rows of 20 columns.

Runs are kept in `--results`, so a stopped benchmark resumes. Delete that file after changing the code.
"""

import argparse
import json
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from functools import cache
from itertools import count, islice
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

from starnet.data.dataset import Dataset
from starnet.data.prepare import prepare
from starnet.models.final_stage.fit import fit_final_stage
from starnet.models.inference.analysis import CrossFit
from starnet.models.nuisance.propensity import estimate_propensity
from starnet.models.policy.allocation import Terms
from starnet.models.policy.evaluation import evaluate_rows
from starnet.models.policy.learning import Predict, recommend
from starnet.models.policy.rule import Rule
from starnet.models.policy.tree_search import best_tree, bin_columns
from starnet.models.threads import ThreadPool
from starnet.search import STARNetSearch

from .problems import UNTOUCHED, draw_problem
from .tables import Rows, print_tables

COST, ROWS, COLUMNS, POPULATION = 0.5, 600, 5, 20_000
# The slope of the effect on a covariate, the rows in a cluster, and the budget. The mean effect is the cost.
CASES = {
    "constant": (0.0, 1, None),
    "varying": (0.5, 1, None),
    "constant, with clusters, weights and a budget": (0.0, 3, 0.15),
}
MAX_ROWS, MAX_COLUMNS = 4000, 30  # of the problems for regret, which keeps grf to seconds


def simulate(case: str, seed: int, rows: int = ROWS) -> tuple[pd.DataFrame, Dataset]:
    """Confounded rows, with their true effect, a fixed model's wrong guesses, and a rival's score."""
    rng, (slope, size, _) = np.random.default_rng([seed, list(CASES).index(case)]), CASES[case]
    x, cluster = rng.normal(size=(rows, COLUMNS)), np.arange(rows) // size
    x[:, 0] = (x[:, 0] + rng.normal(size=rows)[cluster]) / np.sqrt(2)
    treated, effect = rng.random(rows) < expit(0.6 * x[:, 1] - 0.3 * x[:, 0]), COST + slope * x[:, 0]
    noise = rng.normal(size=rows) + 0.5 * (size > 1) * rng.normal(size=(rows, 2))[cluster, 1 * treated]
    y = x[:, 1] + np.abs(x[:, 2]) + treated * effect + noise
    design = {"cluster": cluster, "sample_weight": rng.uniform(0.5, 2, rows)} if size > 1 else {}
    guess = {"control": 0.8 * x[:, 1] + 0.8, "model": COST + 0.3 * x[:, 0] + 0.2 * x[:, 3]}
    table = pd.DataFrame({"effect": effect, "rival": (x[:, 0] + x[:, 1]).round(), **guess})
    return pd.concat([pd.DataFrame(x), table], axis=1), prepare(x, y, treated, **design)


@cache
def population(case: str, rows: int) -> pd.DataFrame:
    return simulate(case, 2**31, rows)[0]


def evaluated(case: str, seed: int, rows: int = ROWS):
    table, dataset = simulate(case, seed, rows)
    outcomes = np.column_stack([table.control, table.control + table.model])
    terms = Terms("higher", (0, COST), CASES[case][2])
    compare = {"rival": table.rival.to_numpy()}
    return table, dataset, evaluate_rows(CrossFit(dataset, outcomes), None, compare, terms, 0.95)


def kept(args: argparse.Namespace, keys: Iterable[tuple], run: Callable[..., dict]) -> pd.DataFrame:
    """`run(*key)` for each key, from the results file where it is there already."""
    args.results.parent.mkdir(parents=True, exist_ok=True)
    with args.results.open("a+", buffering=1) as log:
        log.seek(0)
        done = {tuple(line.pop("key")): line for line in map(json.loads, log)}
        keys = [(run.__name__, *key) for key in keys]
        for key in (key for key in keys if key not in done):
            done[key] = {name: float(value) for name, value in run(*key[1:]).items()}
            print(json.dumps({"key": key, **done[key]}), file=log)
    return pd.DataFrame([done[key] for key in keys])


def covers(row: pd.Series, truth: float) -> bool:
    return row.low - 1e-9 <= truth <= row.high + 1e-9


def agreement(_: argparse.Namespace) -> Rows:
    yield ["case", "largest difference in an estimate", "standard errors over grf's"]
    for case in CASES:
        table, dataset, result = evaluated(case, 0, 3000)
        columns = {"effect": np.diff(result.scores)[:, 0], "first": table.model, "second": table.rival}
        with tempfile.NamedTemporaryFile(suffix=".csv") as file:
            pd.DataFrame(columns | {"weight": dataset.weights, "cluster": dataset.units}).to_csv(file.name)
            command = ["Rscript", Path(__file__).with_name("rate.R"), file.name, "500"]
            grf = np.loadtxt(subprocess.check_output(command, text=True).splitlines())
        ours = pd.concat([result.qini, result.qini_difference, result.autoc, result.autoc_difference])
        gap, ratios = np.abs(ours.estimate - grf[:, :3].ravel()), ours.standard_error / grf[:, 3:].ravel()
        yield [case, f"{gap.max():.0e}", f"{ratios.min():.2f} to {ratios.max():.2f}"]


@cache
def true_figures(case: str) -> dict[str, float]:
    rows, figures = population(case, 1_000_000), {}
    for score in ("model", "rival"):
        place = rows[score].rank(ascending=False, pct=True)
        figures[score] = np.mean((0.5 - place) * (rows.effect - COST))
    place = rows.model.rank(ascending=False, pct=True)
    return {
        "Qini": figures["model"],
        "AUTOC": np.mean((-np.log(place) - 1) * (rows.effect - COST)),
        "difference in Qini": figures["model"] - figures["rival"],
        "policy's gain": np.mean((rows.model > COST) * (rows.effect - COST)),
    }


def evaluation_run(case: str, seed: int) -> dict:
    result, truths = evaluated(case, seed)[2], true_figures(case)
    found = result.qini.iloc[0], result.autoc.iloc[0], result.qini_difference.iloc[0], result.gain.iloc[0]
    return {name: covers(row, truth) for row, (name, truth) in zip(found, truths.items(), strict=True)}


def evaluation(args: argparse.Namespace) -> Rows:
    yield ["effect", "runs", *true_figures("constant")]
    for case in CASES:
        runs = kept(args, ((case, seed) for seed in range(args.runs)), evaluation_run)
        yield [case, str(len(runs)), *(f"{share:.1%}" for share in runs.mean())]


def quick_model(dataset: Dataset) -> tuple[CrossFit, Predict]:
    """The default search's final stage, on ridge regressions for networks."""

    def ridges(rows: np.ndarray, new: np.ndarray) -> np.ndarray:
        arms = (rows[dataset.arm[rows] == arm] for arm in (0, 1))
        return np.column_stack([Ridge(10).fit(dataset.x[own], dataset.y[own]).predict(new) for own in arms])

    held_out, propensity = np.empty((len(dataset.y), 2)), estimate_propensity(dataset)
    for training, rows in KFold(10).split(held_out):
        held_out[rows] = ridges(training, dataset.x[rows])
    with ThreadPool(1) as threads:
        stage, outcomes = fit_final_stage(dataset, held_out, propensity.scores, 0, threads)

    def predict(x: np.ndarray) -> np.ndarray:
        return stage.outcome_draws(x, ridges(np.arange(len(held_out)), x)).mean(axis=0).T

    return CrossFit(dataset, outcomes, propensity), predict


def policy_run(case: str, depth: int | None, seed: int) -> dict:
    dataset, rows = simulate(case, seed)[1], population(case, POPULATION // 4)
    x = dataset.schema.encode(rows.iloc[:, :COLUMNS].to_numpy())
    fit, predict = quick_model(dataset)
    found = recommend(fit, Terms("higher", (0, COST), CASES[case][2]), depth, predict=predict)
    treated = found.rule.assign(dataset.schema, x, predict(x), np.ones(len(x))).chances(2)[:, 1]
    gain = np.mean(treated * (rows.effect - COST - (rows.effect - COST).mean()))
    return {
        "value": covers(found.valuation.value.iloc[0], np.sqrt(2 / np.pi) + gain),
        "gain": covers(found.valuation.gain.iloc[0], gain),
        "targets": found.targets,
    }


def policy(args: argparse.Namespace) -> Rows:
    yield ["effect", "rule", "runs", "value covered", "gain over nobody covered", "recommends targeting"]
    for depth, count_ in ((None, args.model_runs), (2, args.tree_runs)):
        for case in CASES:
            runs = kept(args, ((case, depth, seed) for seed in range(count_)), policy_run)
            rule = "depth 2" if depth else "the model's"
            yield [case, rule, str(len(runs)), *(f"{share:.1%}" for share in runs.mean())]


def grf_forest(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The training rows' doubly robust effects, and the test rows' predicted ones."""
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "train.csv"), np.c_[dataset.x, dataset.arm, dataset.y], delimiter=",")
        np.savetxt(Path(folder, "test.csv"), dataset.test.x, delimiter=",")
        subprocess.run(["Rscript", Path(__file__).with_name("grf_scores.R"), folder], check=True)
        return tuple(np.split(np.fromfile(Path(folder, "found.bin")), [len(dataset.y)]))


def decisions(effect: np.ndarray) -> dict[str, Terms]:
    """The treatment is free, or else costs its average effect, which is when targeting matters most."""
    better = "higher" if effect.mean() > 0 else "lower"
    return {"free": Terms(better, (0, 0)), "costly": Terms(better, (0, abs(effect.mean())))}


def true_gain(dataset: Dataset, terms: Terms, treated: np.ndarray) -> float:
    return np.mean(treated * terms.gains(np.outer(dataset.test.truth["effect"], [0, 1]))[:, 1])


def regret_of(dataset: Dataset, terms: Terms, treated: np.ndarray) -> float:
    """Against the best arm for every row, over the outcome's spread."""
    best = terms.gains(np.outer(dataset.test.truth["effect"], [0, 1])).max(axis=1).mean()
    return (best - true_gain(dataset, terms, treated)) / dataset.y.std()


def own_regret(seed: int) -> dict:
    split, found = draw_problem(seed).split, {}
    dataset = split.encode("random", seed, True)
    search = STARNetSearch(n_jobs=1).fit_dataset(dataset)
    for kind, terms in decisions(split.truth["effect"]).items():
        for name, depth in (("tree", 2), ("model", None)):
            rule = search.policy(terms.costs, None, depth, terms.better)
            treated = rule.predict(split.test_x) == search.arms_[1]
            found[f"{kind} {name}"] = regret_of(dataset, terms, treated)
            found[f"{kind} {name} covers"] = covers(rule.gain.iloc[0], true_gain(dataset, terms, treated))
        always = terms.gains(search.potential_outcomes(split.test_x)).argmax(axis=1)
        found[f"{kind} model, always targeting"] = regret_of(dataset, terms, always)
    return found


def peer_regret(seed: int) -> dict:
    """policytree's search is exhaustive, as is ours, so ours on grf's scores stands in for it."""
    from econml.policy import PolicyTree

    dataset, found = draw_problem(seed).split.encode("random", seed, True), {}
    (scores, forest), test, effect = grf_forest(dataset), dataset.test.x, dataset.test.truth["effect"]

    def exact_tree(x: np.ndarray, gains: np.ndarray, terms: Terms) -> np.ndarray:
        columns, rows = bin_columns(dataset.schema, x), np.arange(len(x))
        rule = Rule(terms, *best_tree(columns, rows, gains, np.ones(len(x)), 2, terms))
        return rule.assign(dataset.schema, test, None, np.ones(len(test))).arms

    for kind, terms in decisions(effect).items():
        truth, noisy, predicted = (terms.gains(np.outer(one, [0, 1])) for one in (effect, scores, forest))
        arms = {
            "grf tree": exact_tree(dataset.x, noisy, terms),
            "EconML tree": PolicyTree(max_depth=2, random_state=0).fit(dataset.x, noisy).predict(test),
            "grf": predicted[:, 1] > 0,
            "best tree": exact_tree(test, truth, terms),
        }
        found |= {f"{kind} {name}": regret_of(dataset, terms, treated) for name, treated in arms.items()}
    return found


def regret(args: argparse.Namespace) -> Rows:
    def is_small(seed: int) -> bool:
        rows, columns = draw_problem(seed).split.x.shape
        return rows <= MAX_ROWS and columns <= MAX_COLUMNS

    seeds = [(seed,) for seed in islice(filter(is_small, count(UNTOUCHED)), args.problems)]
    runs = kept(args, seeds, own_regret).join(kept(args, seeds, peer_regret))
    yield ["rule", "free", "costly", "over grf's tree (95% interval)", "gain covered"]
    names = [name[5:] for name in runs if name.startswith("free ") and not name.endswith("covers")]
    both = {name: runs[[f"free {name}", f"costly {name}"]] for name in names}
    resamples = np.random.default_rng(0).integers(len(runs), size=(2000, len(runs)))
    for name, regrets in both.items():
        own, peer = (one.sum(axis=1).to_numpy() for one in (regrets, both["grf tree"]))
        low, high = np.quantile(own[resamples].sum(axis=1) / peer[resamples].sum(axis=1), [0.025, 0.975])
        covered = runs.filter(regex=f"^(free|costly) {name} covers").to_numpy()
        yield [
            name,
            *(f"{mean:.4f}" for mean in regrets.mean()),
            f"{own.sum() / peer.sum():.2f} ({low:.2f} to {high:.2f})",
            f"{covered.sum():.0f} of {covered.size}" if covered.size else "",
        ]


def speed(_: argparse.Namespace) -> Rows:
    yield ["step", "CPU seconds"]
    rng = np.random.default_rng(0)
    x, treated = rng.normal(size=(1_000_000, 20)), rng.random(1_000_000) < 0.5
    y = x[:, 0] + treated * np.sign(x[:, 1] * x[:, 2]) + rng.normal(size=len(x))
    fit = CrossFit(prepare(x, y, treated, propensity=0.5), x[:, [0, 0]])
    steps = {
        "the doubly robust scores, once for a study": lambda: fit.scores,
        "depth 2, with its five cross-validation trees": lambda: recommend(fit, Terms("higher", (0, 0)), 2),
        "the same under a budget": lambda: recommend(fit, Terms("higher", (0, 0), 0.2), 2),
        "depth 3": lambda: recommend(fit, Terms("higher", (0, 0)), 3),
        "the model's own choice": lambda: recommend(fit, Terms("higher", (0, 0)), None),
    }
    for name, step in steps.items():
        started = time.process_time()
        step()
        yield [name, f"{time.process_time() - started:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--model-runs", type=int, default=100)
    parser.add_argument("--tree-runs", type=int, default=15)
    parser.add_argument("--problems", type=int, default=20)
    parser.add_argument("--results", type=Path, default=Path("build/decisions.jsonl"))
    warnings.simplefilter("ignore")
    print_tables(parser, agreement, evaluation, policy, regret, speed)


if __name__ == "__main__":
    main()
