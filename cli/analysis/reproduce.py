"""`starnet reproduce`: the published tables and figures."""

import argparse
import sys
from functools import partial
from pathlib import Path

from ..options import add_worker_options, realisations

EXPERIMENTS = ("table1", "figure3", "figure4", "figure5", "figure6", "regularisation-bias")


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "reproduce",
        help="regenerate a published table or figure",
        description="Run a published experiment and write its figure and a CSV. The same command resumes.",
    )
    parser.add_argument("experiment", choices=EXPERIMENTS, metavar="NAME", help=", ".join(EXPERIMENTS))
    parser.add_argument(
        "--recipe",
        choices=("short", "paper"),
        help="2,000 steps of the short schedule (the default), or the paper's 20,000 (figure4's default)",
    )
    parser.add_argument(
        "--sources",
        nargs="+",
        default=(),
        metavar="NAME",
        help="benchmarks (table1's default: ihdp jobs twins)",
    )
    parser.add_argument(
        "--realisation",
        nargs="+",
        type=realisations,
        default=(),
        metavar="N",
        help="realisations, splits or seeds, such as 8 9 or 1-10 (default: the experiment's own)",
    )
    parser.add_argument("--members", type=int, metavar="N", help="ensemble size, in place of the paper's")
    parser.add_argument("--steps", type=int, metavar="N", help="training steps, in place of the recipe's")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="the networks' seed (default: 0)")
    parser.add_argument(
        "--out", type=Path, default=Path("reproduction"), metavar="FOLDER", help="default: reproduction"
    )
    parser.add_argument(
        "--format",
        nargs="+",
        choices=("html", "png", "svg", "pdf"),
        default=["html"],
        help="the figure's formats (default: html)",
    )
    parser.add_argument("--storage", metavar="URL", help="the database, as for `starnet search`")
    add_worker_options(parser)


def run(args: argparse.Namespace) -> int:
    from ...studies.paper.experiments import reproduce
    from ...studies.paper.plan import NothingFinished, Plan
    from ..progress import run_with_progress

    numbers = list(dict.fromkeys(number for span in args.realisation for number in span))
    plan = Plan(args.recipe, args.sources, numbers, args.members, args.steps, args.seed, args.jobs)
    try:
        results = reproduce(args.experiment, plan, args.storage, partial(run_with_progress, args=args))
    except NothingFinished:
        if args.workers:
            raise
        print("The studies are ready for `starnet worker`. Run this again for the results.", file=sys.stderr)
        return 0
    for result in results:
        if result.markdown:
            print(result.markdown, end="\n\n")
        for path in result.write(args.out, args.format):
            print(f"Wrote {path}", file=sys.stderr)
    return 0
