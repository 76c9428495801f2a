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
        "What studies deleted through Optuna left behind goes too.",
    )
    add_study_options(parser)
    parser.add_argument("--realisations", action="store_true", help="remove NAME-1, NAME-2 and so on")


def run(args: argparse.Namespace) -> int:
    from ...search.storage import tables
    from ...search.storage.catalog import delete_by_optuna_id, matching, sweep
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
        # By Optuna's names, since a copy from another database may be all that there is of a study.
        ids = {study.study_name: study.study_id for study in database.read(tables.marked)}
        names = matching(ids, args.study, database)
        if names[0] != args.study and not args.realisations:
            raise InputError(
                f"{args.study} names {len(names)} realisations, from {names[0]}. "
                "Name one, or add --realisations to delete them all."
            )
        delete_by_optuna_id(database, [ids[name] for name in names])
    print(*(f"Deleted {name}." for name in names), sep="\n")
    return 0
