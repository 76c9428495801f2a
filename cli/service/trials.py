"""`starnet trials`: a study's trials, best first."""

import argparse
import json
from typing import Any

from ...data.errors import InputError
from .. import text
from ..options import add_study_options


def add_parser(subparsers: Any) -> None:
    summary = "list trials, best first"
    parser = subparsers.add_parser("trials", help=summary, description=f"For each study, {summary}.")
    add_study_options(parser)
    parser.add_argument("--top", type=int, metavar="N", help="only the best N of each study")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line for each trial")


def run(args: argparse.Namespace) -> int:
    from ...search.storage.catalog import find_studies
    from ...search.trial_table import trial_records

    if args.top is not None and args.top < 1:
        raise InputError(f"--top must be 1 or more, not {args.top}.")
    for study in find_studies(args.storage, args.study):
        records = trial_records(study)[: args.top]
        if args.json:
            for record in records:
                print(json.dumps({"study": study.name, **record}))
        else:
            print(f"{study.name}\n{text.table(records) if records else 'No trials yet.'}")
    return 0
