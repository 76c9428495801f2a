"""`starnet dashboard`: optuna-dashboard, on this machine only."""

import argparse
from typing import Any

from ..options import add_study_options


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "dashboard",
        help="watch the studies in a browser",
        description="Serve optuna-dashboard on this machine's loopback address. It has no login and can "
        "delete studies, so reach it from elsewhere through an SSH tunnel.",
    )
    add_study_options(parser)
    parser.add_argument(
        "--port", type=int, default=8080, metavar="N", help="default: 8080; 0 picks a free one"
    )


def run(args: argparse.Namespace) -> int:
    from contextlib import suppress

    from ...search.storage.database import Database
    from ...studies.dashboard import Dashboard

    with Database(args.storage) as database, suppress(KeyboardInterrupt):
        dashboard = Dashboard(database, args.study, args.port)
        print(f"The dashboard is at {dashboard.address} (Ctrl-C stops it).", flush=True)
        dashboard.serve_forever()
    return 0
