"""`starnet worker`: train trials of studies that are already in a database."""

import argparse
import sys
from typing import Any

from ...data.errors import InputError
from ..options import add_study_options, add_worker_options


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "worker",
        help="train trials of the studies in a database",
        description="Train trials of every unfinished study in a database, or of the one named. "
        "Its settings and data come from the database.",
    )
    add_study_options(parser)
    add_worker_options(parser)
    parser.add_argument("--wait", action="store_true", help="stay up for new studies")
    parser.add_argument(
        "--grace",
        type=float,
        default=30.0,
        metavar="SECONDS",
        help="how long this worker may be silent before others take over its trial (default: 30)",
    )


def run(args: argparse.Namespace) -> int:
    from ...search.status import read_status
    from ...search.storage.catalog import find_studies, sweep
    from ...search.storage.database import Database
    from ...search.workers.pool import serve_forever
    from ..progress import run_with_progress
    from .status import headline

    if args.wait:
        if args.workers != 1 or args.timeout is not None or args.scheduler:
            raise InputError(
                "--wait runs one worker until it is stopped. Leave out --workers, --timeout and --scheduler."
            )
        serve_forever(args.storage, args.study, n_jobs=args.jobs, device=args.device, grace=args.grace)
    database = Database(args.storage, grace=args.grace)
    sweep(database)
    studies = find_studies(database, args.study)
    trials = run_with_progress(studies, args)
    if not args.scheduler:
        print(f"Trials run by this process: {trials}.", file=sys.stderr)
    for status in read_status(studies):
        print(headline(status))
    return 0
