"""Time and peak memory of each command on a large CSV file, from the file to the report and to predictions.

python -m benchmarks.large_table [--rows 100000 1000000] [--search "--trials 1 --members 10"]

`search` is the default search unless --search adds options. `predict` always uses 100 members of 2 x 16.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

COMMAND = [sys.executable, "-m", "starnet.cli"]
# In a process of its own, since a child's peak memory starts from its parent's.
WRITE_INPUTS = """
import sys
from starnet.data import simulate_table
from starnet.data.writing import write_table
from starnet.models import BaggedSTARNet

rows, columns = map(int, sys.argv[1:])
write_table(simulate_table("nonlinear", rows, columns, seed=1), "table.csv")
write_table(test := simulate_table("nonlinear", 10_000, columns, seed=2), "test.csv")
bag = BaggedSTARNet(layers=2, width=16, n_members=100, steps=20)
bag.fit(test.iloc[:1000, :columns], test.outcome[:1000], treatment=test.treated[:1000]).save("wide.starnet")
"""


def measure(arguments: list[str], folder: Path) -> tuple[float, float]:
    """Seconds and peak gigabytes of one command."""
    started = time.perf_counter()
    process = subprocess.Popen([*COMMAND, *arguments], cwd=folder, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"starnet {arguments[0]} failed.")
    return time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def run(rows: int, columns: int, search_options: list[str], folder: Path) -> list[str]:
    subprocess.run([sys.executable, "-c", WRITE_INPUTS, str(rows), str(columns)], cwd=folder, check=True)
    storage = ["--storage", "sqlite:///study.db"]
    table = shlex.split(
        "table.csv --treatment treated --outcome outcome --covariates all --exclude true_effect"
    )
    figures = [
        measure(["search", *table, *search_options, *storage], folder),
        measure(["report", *storage], folder),
        measure(["predict", "wide.starnet", "table.csv", "--out", "predictions.csv"], folder),
    ]
    measure(["export", "--out", "best.starnet", *storage], folder)
    measure(["predict", "best.starnet", "test.csv", "--out", "scored.csv"], folder)
    scored = pd.read_csv(folder / "scored.csv")
    pehe = np.sqrt(np.mean((scored["effect"] - scored["true_effect"]) ** 2))
    return [f"{rows:,}", *(f"{seconds:.0f} s, {peak:.2f} GB" for seconds, peak in figures), f"{pehe:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--search", type=shlex.split, default=[], metavar="OPTIONS")
    args = parser.parse_args()
    lines = [["rows", "search", "report", "predict", "test PEHE"], ["---"] * 5]
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as folder:
            lines.append(run(rows, args.columns, args.search, Path(folder)))
    for line in lines:
        print(f"| {' | '.join(line)} |")


if __name__ == "__main__":
    main()
