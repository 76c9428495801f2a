"""Time and peak memory of the commands on real and large tables: `python -m benchmarks.scale`.

real: the default search and the report on NHEFS and Hillstrom, from STARNET_DATA.
commands: each command on simulated CSV files, from small to large.
python: each call on such tables, in one process.
forest: EconML's causal forest on the same simulation, at about the most rows that it fits in 15 minutes.
reading: `status` and `trials` on a study of 2,000 trials.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from timeit import timeit

import pandas as pd

from starnet.data.io.writing import write_table
from starnet.data.sources.downloads import data_folder
from starnet.data.sources.simulators import simulate, simulate_table
from starnet.models.metrics import pehe

from .peers import large_causal_forest
from .postgres_server import postgres_server
from .processes import STARNET, Usage, measure
from .real_tables import REAL_TABLES
from .service import new_study, trial_gaps
from .tables import Rows, print_tables

FAMILY, COLUMNS, TEST_ROWS, SEED = "nonlinear", 50, 10_000, 20
ROLES = "--treatment treated --outcome outcome --covariates all --exclude true_effect"
COMMANDS = {
    "`search`": f"search table.csv {ROLES}",
    "`status`": "status",
    "`trials`": "trials",
    "`export`": "export --out model",
    "`predict`": "predict model new.csv --out effects.csv",
    "`report`": "report",
    "`policy`": "policy --cost 1.5 --out rule",
    "`policy --depth none --budget`": "policy --depth none --budget 0.3",
    "`evaluate`": "evaluate model new.csv --compare x1",
}


def starnet(arguments: str, folder: Path) -> Usage:
    return measure([*STARNET, *arguments.split()], folder)


def in_own_process(function: Callable[..., None], *arguments: object) -> Usage:
    name = function.__name__
    return measure([sys.executable, "-c", f"from benchmarks.scale import {name}; {name}(*{arguments!r})"])


def empty_folders(items: list) -> Iterator[tuple]:
    for item in items:
        with tempfile.TemporaryDirectory() as folder:
            yield item, Path(folder)


def real(_: argparse.Namespace) -> Rows:
    yield ["table", "rows", "search", "report"]
    for name, folder in empty_folders(["NHEFS", "Hillstrom"]):
        table = REAL_TABLES[name]
        path = (data_folder() / "tables" / table.file).resolve()
        search = measure([*STARNET, "search", str(path), *table.options(), "--json"], folder)
        rows = json.loads(search.output)["rows_used"]
        yield [name, f"{rows:,}", str(search), str(starnet("report", folder))]


def write_inputs(folder: str, rows: int) -> None:
    for name, size, seed in (("table", rows, SEED), ("new", rows, SEED + 1), ("test", TEST_ROWS, SEED + 2)):
        write_table(simulate_table(FAMILY, size, COLUMNS, seed), Path(folder, f"{name}.csv"))


def commands(args: argparse.Namespace) -> Rows:
    columns = [["rows", *COMMANDS, "test PEHE"]]
    for rows, folder in empty_folders(args.rows):
        in_own_process(write_inputs, str(folder), rows)
        usages = [str(starnet(command, folder)) for command in COMMANDS.values()]
        starnet("predict model test.csv --out scored.csv", folder)
        scored = pd.read_csv(folder / "scored.csv")
        columns.append([f"{rows:,}", *usages, f"{pehe(scored.effect, scored.true_effect):.3f}"])
    yield from map(list, zip(*columns, strict=True))


def print_call_times(rows: int) -> None:
    from starnet.search import STARNetSearch

    past, new = (simulate_table(FAMILY, rows, COLUMNS, seed) for seed in (SEED, SEED + 1))
    (X, X_new), search = (table.iloc[:, :COLUMNS] for table in (past, new)), STARNetSearch()
    calls = {
        "fit": lambda: search.fit(X, past.outcome, treatment=past.treated),
        "effect_interval": lambda: search.effect_interval(X_new),
        "average_effect": search.average_effect,
        "group_effects": lambda: search.group_effects("x1"),
        "effect_modifiers": lambda: search.effect_modifiers(["x1", "x2", "x3"]),
        "effect_curve": lambda: search.effect_curve("x1"),
        "effects_by_prediction": search.effects_by_prediction,
        "balance": search.balance,
        "policy": lambda: search.policy(cost=1.5),
        "evaluate": lambda: search.evaluate(X_new, new.outcome, treatment=new.treated),
        "score": lambda: search.score(X_new, new.outcome, treatment=new.treated),
    }
    print(json.dumps({name: timeit(call, number=1) for name, call in calls.items()}))


def python(args: argparse.Namespace) -> Rows:
    times = [json.loads(in_own_process(print_call_times, rows).output) for rows in args.python_rows]
    yield ["rows", *(f"{rows:,}" for rows in args.python_rows)]
    yield from ([f"`{name}`", *(f"{column[name]:.2f} s" for column in times)] for name in times[0])


def print_forest_error(rows: int) -> None:
    dataset = simulate(FAMILY, rows, COLUMNS, test_rows=TEST_ROWS)
    print(f"{pehe(large_causal_forest(dataset).effect, dataset.test.truth['effect']):.3f}")


def forest(args: argparse.Namespace) -> Rows:
    yield ["rows", "causal forest", "test PEHE"]
    for rows in args.forest_rows:
        usage = in_own_process(print_forest_error, rows)
        yield [f"{rows:,}", str(usage), usage.output.strip()]


def reading(_: argparse.Namespace) -> Rows:
    yield ["database", "status", "trials"]
    with tempfile.TemporaryDirectory() as folder, postgres_server() as server:
        urls = {"SQLite": f"sqlite:///{folder}/long.db", "PostgreSQL": server.new_database()}
        for name, url in urls.items():
            trial_gaps(new_study(url, trials=2000))
            usages = [measure([*STARNET, command], storage=url) for command in ("status", "trials")]
            yield [name, *(f"{usage.seconds:.1f} s" for usage in usages)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--rows", type=int, nargs="+", default=[2000, 100_000, 1_000_000], help="for commands"
    )
    parser.add_argument("--python-rows", type=int, nargs="+", default=[2000, 20_000, 200_000], metavar="ROWS")
    parser.add_argument("--forest-rows", type=int, nargs="+", default=[350_000], metavar="ROWS")
    print_tables(parser, real, commands, python, forest, reading)


if __name__ == "__main__":
    main()
