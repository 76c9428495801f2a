"""`starnet search`: create or resume studies, run them and say what they found."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...data.errors import InputError
from .. import text
from ..options import add_study_options, add_worker_options, realisations
from ..table_options import add_table_options, given_table_options, load_table_dataset

if TYPE_CHECKING:
    from ...data.dataset import Dataset
    from ...search.stored import StoredStudy


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "search",
        help="search for the best model of a table or a benchmark",
        description="Search for the best model of a table or a benchmark. The same command again resumes.",
    )
    parser.add_argument(
        "source", metavar="SOURCE", help="a table's file, `demo`, or a benchmark such as `ihdp`"
    )
    parser.add_argument(
        "--realisation",
        "--realization",
        type=realisations,
        nargs="+",
        metavar="N",
        help="a benchmark's realisations, as 8 9 or 1-100; each is a study (default: 1)",
    )
    add_table_options(parser)
    what = parser.add_argument_group("the search")
    choice = what.add_mutually_exclusive_group()
    choice.add_argument("--preset", metavar="NAME", help="auto (the default), thorough, paper or paper-fast")
    choice.add_argument("--config", metavar="FILE.toml", help="a search of your own, in a preset's form")
    what.add_argument(
        "--trials", type=int, metavar="N", help="completed or pruned trials, in place of its budget"
    )
    what.add_argument("--members", type=int, metavar="N", help="networks in each bag (presets: 100)")
    what.add_argument("--steps", type=int, metavar="N", help="training steps for each network")
    what.add_argument("--seed", type=int, metavar="N", help="fixes bags, weights and proposals (default: 0)")
    what.add_argument(
        "--sampler",
        metavar="NAME",
        help="what follows the portfolio: grid, tpe, random, gp, cmaes, qmc, nsgaii, ...",
    )
    what.add_argument(
        "--objective", metavar="NAME", help="a trial's value: oob_r2 (default), r_loss or dr_loss"
    )
    what.add_argument("--no-pruning", action="store_true", help="train every trial to the end")
    where = parser.add_argument_group("running it")
    add_study_options(where)
    add_worker_options(where)
    where.add_argument("--json", action="store_true", help="print one JSON object a line for each study")


def run(args: argparse.Namespace) -> int:
    from ...search.summary import study_result, summarise
    from ..progress import run_with_progress

    studies = _create_studies(args)
    if args.workers == 0:
        for study in studies:
            created = {"study": study.name, "best": None, "rows_used": study.about["rows"], "ate": None}
            print(json.dumps(created) if args.json else f"{study.name} is ready for `starnet worker`.")
        return 0
    run_with_progress(studies, args)
    results = []
    for study in studies:
        results.append(result := study_result(study))
        print(json.dumps(result) if args.json else _describe(study, result), flush=True)
    if summary := summarise(results):
        records = [{"test metric": name, **figures} for name, figures in summary.items()]
        print(
            f"Over {len(results)} realisations:\n{text.table(records)}",
            file=sys.stderr if args.json else None,
        )
    if not args.json:
        curious = "`starnet correlate` plots score against true error, " * studies[0].about["has_test"]
        print(f"Next: {curious}`starnet report` explains the result, `starnet export` saves the model.")
    return 0


def _create_studies(args: argparse.Namespace) -> list[StoredStudy]:
    from ...search.storage.catalog import sweep
    from ...search.storage.database import Database
    from ...search.storage.url import parse_storage
    from ...search.stored import create_study
    from ...search.strategy.config import load_config, load_preset
    from ...search.workers.pool import check_resources

    spec = load_config(args.config) if args.config else load_preset(args.preset or "auto")
    spec = spec.overridden(
        trials=args.trials,
        members=args.members,
        steps=args.steps,
        seed=args.seed,
        pruning=not args.no_pruning,
        sampler=args.sampler,
        objective=args.objective,
    )
    check_resources(args.workers, args.jobs, args.timeout, args.device, args.scheduler)
    parse_storage(args.storage)
    numbers, datasets = _datasets(args)
    first = next(datasets)  # bad input must not leave a database behind
    for line in first.describe():
        print(line, file=sys.stderr)
    several = args.study is not None and len(numbers) > 1
    with Database(args.storage, create=True) as database:
        sweep(database)
        return [
            create_study(
                database, dataset, spec, f"{args.study}-{dataset.realisation}" if several else args.study
            )
            for dataset in chain([first], datasets)
        ]


def _datasets(args: argparse.Namespace) -> tuple[list[int], Iterator[Dataset]]:
    from ...data.sources.registry import SOURCES, check_source, load_source

    if args.source not in SOURCES:
        if not Path(args.source).exists():
            raise InputError(f"{args.source} is neither a file nor one of {', '.join(SOURCES)}.")
        if args.realisation:
            raise InputError("--realisation is for benchmarks; a file has only the one.")
        return [1], iter([load_table_dataset(args)])
    if flags := given_table_options(args):
        raise InputError(
            f"{flags[0]} is for tables, and {args.source} is built in. For a file, write ./{args.source}."
        )
    spans = args.realisation or [range(1, 2)]
    for span in spans:
        check_source(args.source, span[0])
        check_source(args.source, span[-1])
    numbers = list(dict.fromkeys(chain(*spans)))
    return numbers, (load_source(args.source, number) for number in numbers)


def _describe(study: StoredStudy, result: dict[str, Any]) -> str:
    from ...models.metrics import METRICS
    from ...search.status import describe_answer, read_status
    from .status import headline

    [status] = read_status([study])
    best, metric = result["best"], study.spec.metric
    lines = [
        headline(status),
        "  " + text.best_trial(best["number"], status.metric_label, best[metric], best["params"]),
        f"  Answer: {describe_answer(study.trial_weights_)}",
    ]
    for label, averages in result.get("arms", {"": result}).items():
        lines.extend(_averages(averages, f" of {label!r}" if "arms" in result else "", result["rows_used"]))
    if "arms" in result and result.get("note"):
        lines.append(f"  {result['note']}")
    if not status.finished:
        lines.append("  Time ran out. The same command carries on from here.")
    if "test" in result:
        figures = ", ".join(
            f"{METRICS[name].label} {text.cell(value)}" for name, value in result["test"].items()
        )
        lines.append(f"  On test rows{' (simulated data)' * study.about['simulated']}: {figures}")
    return "\n".join(lines)


def _averages(averages: dict[str, Any], of_arm: str, rows: int) -> Iterator[str]:
    for estimand in filter(averages.get, ("ate", "ato")):
        effect = {name: text.cell(value) for name, value in averages[estimand].items()}
        interval = f"95% interval {effect['low']} to {effect['high']}"
        yield f"  {estimand.upper()}{of_arm}: {effect['estimate']} ({interval}), from {rows:,} rows"
    if averages.get("note"):
        yield f"  {f'Effect{of_arm}: ' if of_arm else ''}{averages['note']}"
