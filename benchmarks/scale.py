"""Time and peak memory of the commands on real and large tables: `python -m benchmarks.scale`.

real: the default search and the report on NHEFS and Hillstrom, from STARNET_DATA.
simulated: the same from a large CSV file and from a tenth of it, and `predict` on its rows.
forest: EconML's causal forest on the same simulation, at about the most rows that it fits in 15 minutes.
reading: `status` and `trials` on a study of 2,000 trials.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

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

FAMILY, COLUMNS, TEST_ROWS = "nonlinear", 50, 10_000
SEARCH_SIMULATED = (
    "search table.csv --treatment treated --outcome outcome --covariates all --exclude true_effect --json"
)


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
    write_table(simulate_table(FAMILY, TEST_ROWS, COLUMNS, seed=2), Path(folder, "test.csv"))
    write_table(simulate_table(FAMILY, rows, COLUMNS, seed=1), Path(folder, "table.csv"))


def simulated(args: argparse.Namespace) -> Rows:
    yield ["rows", "search", "report", "predict", "test PEHE"]
    for rows, folder in empty_folders([args.rows // 10, args.rows]):
        in_own_process(write_inputs, str(folder), rows)
        usages = [str(starnet(command, folder)) for command in (SEARCH_SIMULATED, "report")]
        starnet("export --out best.starnet", folder)
        usages.append(str(starnet("predict best.starnet table.csv --out effects.csv", folder)))
        starnet("predict best.starnet test.csv --out scored.csv", folder)
        scored = pd.read_csv(folder / "scored.csv")
        yield [f"{rows:,}", *usages, f"{pehe(scored.effect, scored.true_effect):.3f}"]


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
    parser.add_argument("--rows", type=int, default=1_000_000, help="in the larger simulated file")
    parser.add_argument("--forest-rows", type=int, nargs="+", default=[350_000], metavar="ROWS")
    print_tables(parser, real, simulated, forest, reading)


if __name__ == "__main__":
    main()
