"""`starnet export`: a trial's model as a file."""

import argparse
from typing import Any

from ..options import add_study_options


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "export",
        help="save the best model, or another trial's, as a file",
        description="Save a trial's model for `starnet predict`. The best few are stored; "
        "any other is retrained from its seed.",
    )
    add_study_options(parser)
    parser.add_argument("--trial", type=int, metavar="N", help="the trial's number (default: the best)")
    parser.add_argument("--out", metavar="FILE", help="the file to write (default: STUDY.starnet)")


def run(args: argparse.Namespace) -> int:
    from ...data.io.files import replacing
    from ...search.results import Snapshot
    from ...search.stored import open_study

    study = open_study(args.storage, args.study)
    number = study.best().number if args.trial is None else args.trial
    out = args.out or f"{study.file_stem}{'' if args.trial is None else f'-trial-{number}'}.starnet"
    snapshot = Snapshot(study, number)
    with replacing(out, inputs=snapshot.files) as scratch:
        scratch.write_bytes(snapshot.model_bytes)
    print(f"Wrote trial {number} of {study.name} to {out}. Use it with `starnet predict`.")
    return 0
