"""How often the checks on a table refuse or change sound data, and what they cost."""

import argparse
import time
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from starnet.data import SOURCES, DataWarning, InputError
from starnet.data.prepare import prepare
from starnet.models import BaggedSTARNet
from starnet.models.inference.analysis import Analysis, CrossFit

from .problems import draw_problem
from .real_tables import REAL_TABLES
from .tables import Rows, print_tables

Table = tuple[Any, Any, Any]  # covariates, outcome, treatment
OUTCOMES = {
    "lognormal, sigma 2": lambda rng, rows: rng.lognormal(0, 2, rows),
    "Cauchy": lambda rng, rows: rng.standard_cauchy(rows),
    "Pareto, index 1, rounded": lambda rng, rows: rng.pareto(1, rows).round(),
    "90% zeros, else lognormal": lambda rng, rows: (rng.random(rows) < 0.1) * rng.lognormal(3, 1.5, rows),
    "counts": lambda rng, rows: rng.negative_binomial(0.3, 0.05, rows),
    "normal, one decimal": lambda rng, rows: rng.normal(size=rows).round(1),
}


def sound(args: argparse.Namespace) -> Rows:
    yield ["tables", "number", "refused", "taken for copies"]
    splits = {
        "random problems": (draw_problem(seed).split for seed in range(141)),
        "benchmarks": (source.read(1) for name, source in SOURCES.items() if name not in args.skip),
    }
    for name, group in splits.items():
        yield _tally(name, ((split.x, split.y, split.treated) for split in group))
    yield _tally("real tables", (table.read() for table in REAL_TABLES.values()))
    for name in OUTCOMES:
        yield _tally(f"discrete covariates, outcome {name}", _discrete_tables(name, args.repeats))


def copies(args: argparse.Namespace) -> Rows:
    """150 randomised rows with no effect, each present twice, through a small bag and `average_effect`."""
    yield ["copies", "95% intervals that miss 0"]
    for name, screen in (("taken for new rows", False), ("clustered", True)):
        misses = 0
        for seed in range(args.repeats):
            rng = np.random.default_rng(seed)
            x, treated, rows = rng.normal(size=(150, 3)), rng.random(150) < 0.5, np.tile(np.arange(150), 2)
            y = x[:, 0] + rng.normal(size=150)
            dataset = prepare(x[rows], y[rows], treated[rows], screen=screen)
            bag = BaggedSTARNet(n_members=24, steps=200, n_jobs=1).fit_dataset(dataset)
            effect = _Answers(CrossFit(dataset, bag.oob_outcomes_)).average_effect()
            misses += not effect.low < 0 < effect.high
        yield [name, f"{misses} of {args.repeats}"]


@dataclass
class _Answers(Analysis):
    fit: CrossFit

    def cross_fit(self) -> CrossFit:
        return self.fit


def cost(args: argparse.Namespace) -> Rows:
    yield ["rows", "columns", "CPU seconds to encode", "with the checks"]
    rng = np.random.default_rng(0)
    for shape in ((2000, 20), (600, 5000), (1_000_000, 50)):
        X = pd.DataFrame(rng.standard_normal(shape, np.float32)).add_prefix("x")
        y, treated = rng.normal(size=len(X)), rng.random(len(X)) < 0.5
        seconds = []
        for options in ({"screen": False}, {"propensity": 0.5}):
            start = time.process_time()
            prepare(X, y, treated, **options)
            seconds.append(f"{time.process_time() - start:.2f}")
        yield [*(f"{size:,}" for size in shape), *seconds]


def _discrete_tables(outcome: str, repeats: int) -> Iterator[Table]:
    """Experiments of 200 to 2,000 rows, whose known propensity is checked too."""
    for seed in range(repeats):
        rng = np.random.default_rng(seed)
        rows = rng.integers(200, 2000)
        X = pd.DataFrame({"sex": rng.integers(0, 2, rows), "age": rng.integers(0, rng.choice([3, 60]), rows)})
        yield X, OUTCOMES[outcome](rng, rows), rng.random(rows) < 0.2


def _tally(name: str, tables: Iterable[Table]) -> list[str]:
    verdicts = []
    for table in tables:
        try:
            dataset = prepare(*table, propensity=0.2 if name.startswith("discrete") else None)
            verdicts.append((False, dataset.cluster is not None))
        except InputError as error:
            print(f"{name}, number {len(verdicts)}: {error}")
            verdicts.append((True, False))
    return [name, str(len(verdicts)), *map(str, np.sum(verdicts, axis=0))]


if __name__ == "__main__":
    warnings.simplefilter("ignore", DataWarning)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=300)
    parser.add_argument("--skip", nargs="*", default=[], help="benchmarks whose files are not at hand")
    print_tables(parser, sound, copies, cost)
