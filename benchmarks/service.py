"""What the service costs: coordination per trial, and scaling over workers.

python -m benchmarks.service [--quick] [--only coordination scaling crowd]
"""

import argparse
import gc
import multiprocessing
import tempfile
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

import numpy as np

from starnet.data.sources.registry import load_source
from starnet.search import Database, Spec, StoredStudy, create_study, load_preset
from starnet.search.storage.catalog import find_studies
from starnet.search.workers.worker import Worker
from starnet.studies.paper.plan import markdown_table

from .dummy_worker import DummyObjective, read_log
from .postgres_server import postgres_server
from .processes import STARNET, measure

Row = tuple[str, str, str]  # what, measured, target
NewUrl = Callable[[], str]

WIDE_SPACE = {**load_preset("paper").space, "width": list(range(1, 65))}  # 2,304 configurations


def new_study(url: str, trials: int, sampler: str = "grid") -> StoredStudy:
    pruning = {"8": 0.04, "24": 0.012} if sampler == "tpe" else {}
    spec = Spec(WIDE_SPACE, sampler=sampler, pruning=pruning, budget={"trials": trials})
    return create_study(Database(url, create=True), load_source("demo"), spec)


def trial_gaps(study: StoredStudy) -> np.ndarray:
    """Seconds and the worker's CPU seconds from each instant trial's start to the next: all coordination."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        with Worker(study.database, lambda _: DummyObjective(log=log, stages=True)).running() as worker:
            worker.serve([study])
        return np.diff([(record["time"], record["cpu"]) for record in read_log(log, "start")], axis=0)


def coordination(databases: dict[str, NewUrl], quick: bool) -> Iterator[Row]:
    trials, shown = 300 if quick else 2000, "{:.0f} ms ({:.0f} ms of CPU)"
    for name, new_url in databases.items():
        for sampler in ("grid", "tpe"):
            gaps = 1000 * trial_gaps(new_study(new_url(), trials, sampler))
            what = f"Coordination a trial, {name}, {sampler}"
            yield f"{what}, first 216", shown.format(*gaps[:215].mean(axis=0)), "50 ms"
            yield f"{what}, last 100 of {trials:,}", shown.format(*gaps[-100:].mean(axis=0)), "100 ms"


def scaling(databases: dict[str, NewUrl], quick: bool) -> Iterator[Row]:
    """Real trials, timed from the first one's start to the last one's end, so without the imports."""
    spec = load_preset("paper-fast").overridden(members=4 if quick else 32, steps=100 if quick else 500)

    def seconds(url: str, workers: int) -> float:
        study = create_study(Database(url, create=True), load_source("demo"), spec)
        measure([*STARNET, "worker", "--workers", str(workers), "--jobs", str(workers)], storage=url)
        trials = study.study.trials
        return (
            max(t.datetime_complete for t in trials) - min(t.datetime_start for t in trials)
        ).total_seconds()

    for name, new_url in databases.items():
        one, two = seconds(new_url(), 1), seconds(new_url(), 2)
        yield (
            f"Two one-core workers against one, {name}",
            f"{one / two:.2f} × ({one:.0f} s, {two:.0f} s)",
            "1.8 ×",
        )


def crowd(databases: dict[str, NewUrl], quick: bool) -> Iterator[Row]:
    """Busy time over all the workers' time, from the first trial's start to the last one's end."""
    workers, url = 8 if quick else 64, databases["PostgreSQL"]()
    new_study(url, trials=workers * (10 if quick else 30))
    context = multiprocessing.get_context("fork")  # so that the libraries are imported once
    ready = context.Barrier(workers)
    gc.freeze()  # or each would copy the memory that they share, in its first collection

    def work(log: Path) -> None:
        with Database(url) as database:
            studies = find_studies(database)
            ready.wait()
            with Worker(database, lambda _: DummyObjective(1.0, log, stages=True)).running() as worker:
                worker.serve(studies)

    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        processes = [context.Process(target=work, args=[log]) for _ in range(workers)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        starts, ends = ([record["time"] for record in read_log(log, event)] for event in ("start", "end"))
    busy = (sum(ends) - sum(starts)) / (workers * (max(ends) - min(starts)))
    yield f"{workers} workers with one-second trials, PostgreSQL: time busy", f"{busy:.0%}", "90%"


def main() -> None:
    parts = {part.__name__: part for part in (coordination, scaling, crowd)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="smaller sizes, to check that it runs")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, postgres_server() as server:
        numbers = count()
        databases = {
            "SQLite": lambda: f"sqlite:///{folder}/{next(numbers)}.db",
            "PostgreSQL": server.new_database,
        }
        rows = [row for name in args.only for row in parts[name](databases, args.quick)]
    print(markdown_table(["", "measured", "target"], rows))


if __name__ == "__main__":
    main()
