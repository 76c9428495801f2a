"""`starnet delete`: remove a study with all its stored data."""

import argparse
from typing import Any

from ...data.errors import InputError
from ..options import add_study_options


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "delete",
        help="remove a study with its data and models",
        description="Remove the study named, with its data and models. "
        "What studies deleted in the dashboard left behind goes too.",
    )
    add_study_options(parser)
    parser.add_argument("--realisations", action="store_true", help="remove NAME-1, NAME-2 and so on")


def run(args: argparse.Namespace) -> int:
    from ...search.storage.catalog import delete_study, find_studies, sweep
    from ...search.storage.database import Database

    with Database(args.storage) as database:
        if swept := sweep(database):
            print(
                f"Removed the data that {swept} deleted {'study' if swept == 1 else 'studies'} left behind."
            )
        if args.study is None:
            if swept:
                return 0
            raise InputError("Name the study to delete with --study. `starnet status` lists them.")
        studies = find_studies(database, args.study)
        if studies[0].name != args.study and not args.realisations:
            raise InputError(
                f"{args.study} names {len(studies)} realisations, from {studies[0].name}. "
                "Name one, or add --realisations to delete them all."
            )
        for study in studies:
            delete_study(study)
            print(f"Deleted {study.name}.")
    return 0
