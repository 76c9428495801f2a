"""`STARNetSearch()` at its defaults beside other estimators, on the same splits.

Each result is kept in a file of its own, so an interrupted run resumes. After changing an estimator,
run it with --fresh.
"""

import argparse
import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from starnet.data.io.files import replacing
from starnet.data.sources.registry import SOURCES
from starnet.data.sources.simulators import CONFOUNDED, simulate_split
from starnet.data.sources.split import Split
from starnet.models.metrics import ate_error, pehe
from starnet.studies.paper.plan import markdown_table

from .peers import PEERS

OURS = "starnet"
METHODS = [OURS, *PEERS]
COLUMNS = {
    "mean PEHE": ("pehe", "mean"),
    "standard error": ("pehe", "sem"),
    "median PEHE": ("pehe", "median"),
    "ATE error": ("ate_error", "mean"),
    "seconds": ("seconds", "mean"),
    "CPU seconds": ("cpu_seconds", "mean"),
    "95% coverage": ("coverage", "mean"),
    "interval width": ("width", "mean"),
}


@dataclass(frozen=True)
class Case:
    source: str
    realisation: int

    def split(self) -> Split:
        if self.source in SOURCES:
            return SOURCES[self.source].read(self.realisation)
        return simulate_split(self.source, rows=2000, columns=10, seed=self.realisation)


def cases(source: str, first: int, last: int) -> list[Case]:
    return [Case(source, realisation) for realisation in range(first, last + 1)]


# A suite's first group is the whole suite. "Tuned" marks the data on which the default search was designed.
SUITES = {
    "acic": {
        "ACIC 1-5": cases("acic2016", 1, 5),
        "ACIC 1-3 (tuned)": cases("acic2016", 1, 3),
        "ACIC 4-5": cases("acic2016", 4, 5),
    },
    "confounded": {
        "confounded, all": [case for family in CONFOUNDED for case in cases(family, 11, 20)],
        **{f"confounded, {family}": cases(family, 11, 20) for family in CONFOUNDED},
    },
    "ihdp": {
        "IHDP 1-100": cases("ihdp", 1, 100),
        "IHDP 1-20 (tuned)": cases("ihdp", 1, 20),
        "IHDP 21-100": cases("ihdp", 21, 100),
    },
}


def measure(method: str, case: Case) -> dict[str, float]:
    split = case.split()
    truth = split.truth["effect"]
    started, cpu_started = time.perf_counter(), time.process_time()
    if method == OURS:
        effect, (low, high) = search_at_defaults(split)
        intervals = {"coverage": np.mean((low <= truth) & (truth <= high)), "width": np.mean(high - low)}
    else:
        with threadpool_limits(1):
            dataset = split.encode(case.source, case.realisation, simulated=False)
            effect, intervals = PEERS[method](dataset).effect, {}
    return {
        "pehe": pehe(effect, truth),
        "ate_error": ate_error(effect, truth),
        "seconds": time.perf_counter() - started,
        "cpu_seconds": time.process_time() - cpu_started,
        **{name: float(value) for name, value in intervals.items()},
    }


def search_at_defaults(split: Split) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    from starnet.search import STARNetSearch

    search = STARNetSearch().fit(split.x, split.y, treatment=split.treated.astype(int))
    return search.effect(split.test_x), search.effect_interval(split.test_x)


def result_path(folder: Path, method: str, case: Case) -> Path:
    return folder / method / f"{case.source}-{case.realisation}.json"


def run(folder: Path, methods: list[str], chosen: list[Case], fresh: bool) -> None:
    for case in chosen:
        for method in methods:
            path = result_path(folder, method, case)
            if fresh or not path.exists():
                result = measure(method, case)
                with replacing(path) as scratch:
                    scratch.write_text(json.dumps(result))
                print(f"{path.stem} {method}: PEHE {result['pehe']:.3f}", file=sys.stderr)


def table_rows(folder: Path, methods: list[str], label: str, group: list[Case]) -> list[list[str]]:
    rows = []
    for method in methods:
        paths = [path for case in group if (path := result_path(folder, method, case)).exists()]
        if paths:
            results = pd.DataFrame([json.loads(path.read_text()) for path in paths])
            figures = [results[key].agg(how) if key in results else np.nan for key, how in COLUMNS.values()]
            cells = [
                "" if np.isnan(figure) else f"{figure:.{1 if 'seconds' in name else 3}f}"
                for name, figure in zip(COLUMNS, figures, strict=True)
            ]
            rows.append([label, method, f"{len(paths)} of {len(group)}", *cells])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--suites", nargs="+", choices=list(SUITES), default=list(SUITES))
    parser.add_argument("--first", type=int, default=1, help="start at this realisation or seed")
    parser.add_argument("--last", type=int, default=100, help="stop after this realisation or seed")
    parser.add_argument("--out", type=Path, default=Path("out/accuracy"), help="where results are kept")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--fresh", action="store_true", help="measure again what is already kept")
    mode.add_argument("--table-only", action="store_true", help="print what is kept and measure nothing")
    args = parser.parse_args()

    rows = []
    for suite in args.suites:
        if not args.table_only:
            whole = next(iter(SUITES[suite].values()))
            chosen = [case for case in whole if args.first <= case.realisation <= args.last]
            run(args.out, args.methods, chosen, args.fresh)
        for label, group in SUITES[suite].items():
            rows += table_rows(args.out, args.methods, label, group)
    print(markdown_table(["data", "method", "runs", *COLUMNS], rows))


if __name__ == "__main__":
    main()
