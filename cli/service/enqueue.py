"""`starnet enqueue`: queue settings of your own for the workers."""

import argparse
import json
from contextlib import suppress
from typing import Any

from .. import text
from ..options import add_study_options


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "enqueue",
        help="queue a trial with settings of your own",
        description="Queue a trial, also on a finished study. Workers train it to the end, before any other. "
        "Settings that are left out are the best trial's.",
    )
    parser.add_argument(
        "settings", type=_setting, nargs="+", metavar="NAME=VALUE", help="as width=16 skip=true"
    )
    add_study_options(parser)


def run(args: argparse.Namespace) -> int:
    from ...search.storage.catalog import find_studies, find_study

    studies = find_studies(args.storage, args.study) if args.study else [find_study(args.storage)]
    for study, params in [(study, study.spec.checked(dict(args.settings))) for study in studies]:
        study.database.write(lambda _, study=study, params=params: study.study.enqueue_trial(params))  # type: ignore[misc]
        print(f"Queued {text.settings(dict(args.settings))} in {study.name}. `starnet worker` trains it.")
    return 0


def _setting(given: str) -> tuple[str, Any]:
    name, equals, value = given.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{given!r} is not a setting with its value, such as width=16")
    for parse in (int, float, lambda flag: json.loads(flag.lower())):
        with suppress(ValueError):
            return name, parse(value)
    return name, value
