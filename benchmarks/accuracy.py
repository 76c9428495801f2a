"""`STARNetSearch` beside other estimators, on the same splits.

Each result is kept in a file of its own, so an interrupted run resumes. After changing an estimator,
run it with --fresh. The random problems' seeds are counted from the first of the untouched ones.
"""

import argparse
import json
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from starnet.data.errors import DataWarning
from starnet.data.io.files import replacing
from starnet.data.sources.registry import SOURCES
from starnet.data.sources.split import Split
from starnet.models.metrics import ate_error, pehe
from starnet.search import STARNetSearch
from starnet.studies.paper.plan import markdown_table

from .peers import PEERS, Effects
from .problems import UNTOUCHED, draw_problem

PRESETS = ("auto", "thorough")
DEFAULT_METHODS = ["auto", "bcf", "grf", "constant"]
# The default search was designed on IHDP 1-20, ACIC 1-3 and the random problems below UNTOUCHED.
SUITES = {"random": range(UNTOUCHED, UNTOUCHED + 70), "ihdp": range(21, 101), "acic2016": range(4, 6)}
MEANS = ("pehe", "ate_error", "coverage", "width", "cpu_seconds")


def measure(method: str, source: str, number: int) -> dict[str, float]:
    split = draw_problem(number).split if source == "random" else SOURCES[source].read(number)
    truth = split.truth["effect"]
    started, cpu_started = time.perf_counter(), time.process_time()
    if method in PRESETS:
        found = search_effects(split, method)
    else:
        with threadpool_limits(1):
            found = PEERS[method](split.encode(source, number, simulated=False))
    result = {
        "seconds": time.perf_counter() - started,
        "cpu_seconds": time.process_time() - cpu_started + found.cpu_seconds,
        "pehe": pehe(found.effect, truth),
        "ate_error": ate_error(found.effect, truth),
        "spread": found.effect.std() / split.y.std(),
    }
    if found.interval:
        low, high = found.interval
        miss = np.maximum(low - truth, 0) + np.maximum(truth - high, 0)
        width = np.mean(high - low)
        result |= {"coverage": np.mean(miss == 0), "width": width, "winkler": width + 40 * miss.mean()}
    return {name: float(value) for name, value in result.items()}


def search_effects(split: Split, preset: str, **options: int) -> Effects:
    search = STARNetSearch(preset, **options).fit(split.x, split.y, treatment=split.treated.astype(int))
    table = search.predict_table(split.test_x)
    return Effects(table.effect.to_numpy(), (table.effect_low.to_numpy(), table.effect_high.to_numpy()))


def results(args: argparse.Namespace, source: str) -> pd.DataFrame:
    """A row for each problem that every method has a result for; columns by figure, then by method."""
    rows = {}
    for number in SUITES[source][: args.count]:
        for method in args.methods:
            path = args.out / method / f"{source}-{number}.json"
            if not args.table_only and (args.fresh or not path.exists()):
                with replacing(path) as scratch:
                    scratch.write_text(json.dumps(measure(method, source, number)))
                print(f"{path.stem} {method}", file=sys.stderr)
            if path.exists():
                rows[number, method] = json.loads(path.read_text())
    table = pd.DataFrame.from_dict(rows, orient="index").unstack()
    return table[table["pehe"].notna().all(axis=1)]


def by_kind(table: pd.DataFrame, ours: str) -> Iterator[list[str]]:
    """Geometric means of ratios, over all the random problems and over each kind."""
    peers = [method for method in table["pehe"] if method != ours]
    heads = [f"{peer}'s PEHE over ours" for peer in peers]
    yield ["kind", "problems", *heads, "our CPU time over bcf's", "coverage", "Winkler score over bcf's"]
    kinds = pd.DataFrame([draw_problem(seed).kinds for seed in table.index], table.index)
    groups = [(f"{name}: {kind}", part) for name in kinds for kind, part in table.groupby(kinds[name])]
    for label, part in [("all", table), *groups]:
        ratios = [part["pehe", peer] / part["pehe", ours] for peer in peers]
        ratios += [part[figure, ours] / part[figure, "bcf"] for figure in ("cpu_seconds", "winkler")]
        *cells, winkler = (f"{np.exp(np.log(ratio).mean()):.2f}" for ratio in ratios)
        yield [label, str(len(part)), *cells, f"{part['coverage', ours].mean():.1%}", winkler]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=[*PRESETS, *PEERS], default=DEFAULT_METHODS)
    parser.add_argument("--suites", nargs="+", choices=list(SUITES), default=list(SUITES))
    parser.add_argument("--count", type=int, help="only each suite's first problems")
    parser.add_argument("--out", type=Path, default=Path("out/accuracy"), help="where results are kept")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--fresh", action="store_true", help="measure again what is already kept")
    mode.add_argument("--table-only", action="store_true", help="print what is kept and measure nothing")
    args = parser.parse_args()
    warnings.simplefilter("ignore", DataWarning)
    if not args.table_only:  # so that loading and compiling are not timed
        search_effects(SOURCES["demo"].read(1), "auto", n_trials=1, steps=10)

    for source in args.suites:
        table = results(args, source)
        means = [[m, *(f"{table[name, m].mean():.3f}" for name in MEANS)] for m in args.methods]
        print(f"{source}: means over {len(table)}\n\n{markdown_table(['method', *MEANS], means)}\n")
        if source == "random" and "bcf" in args.methods:
            header, *rows = by_kind(table, args.methods[0])
            print(f"{markdown_table(header, rows)}\n")
            flat = table.loc[[not np.ptp(draw_problem(n).split.truth["effect"]) > 1e-9 for n in table.index]]
            print(
                f"Spread under a constant effect, over the outcome's:\n{flat['spread'].describe().round(3)}\n"
            )


if __name__ == "__main__":
    main()
