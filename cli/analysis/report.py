"""starnet report: one page on what a study found and how far to trust it."""

import argparse

from ..options import add_study_options
from ..table_options import names


def add_parser(subparsers: argparse._SubParsersAction) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(
        "report",
        help="write a page on the average effect, how far to trust it, and whether it varies",
        description="Write a self-contained HTML report on a study's best trial.",
    )
    add_study_options(parser)
    parser.add_argument("--out", metavar="FILE", help="the page to write (default: STUDY-report.html)")
    parser.add_argument(
        "--by", type=names, default=[], metavar="A,B", help="covariates for whose groups to give the effect"
    )
    return parser


def run(args: argparse.Namespace) -> int:
    from ...search.stored import open_study
    from ...studies.report.page import write_report

    stored = open_study(args.storage, args.study)
    out = args.out or f"{stored.file_stem}-report.html"
    print(write_report(stored, out, args.by))
    print(f"Wrote {out}")
    return 0
