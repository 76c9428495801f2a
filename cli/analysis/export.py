"""`starnet export`: a study's answer, or one trial's model, as a file."""

import argparse
from typing import Any

from ..options import add_study_options


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "export",
        help="save the answer, or one trial's model, as a file",
        description="Save the study's answer for `starnet predict`, or one trial's bag. The best few bags "
        "are stored; any other is retrained from its seed.",
    )
    add_study_options(parser)
    parser.add_argument("--trial", type=int, metavar="N", help="a trial's number, for its bag alone")
    parser.add_argument("--out", metavar="FILE", help="the file to write (default: STUDY.starnet)")


def run(args: argparse.Namespace) -> int:
    from ...data.io.files import replacing
    from ...search.results import Snapshot
    from ...search.stored import open_study

    study = open_study(args.storage, args.study)
    what, ending = (
        ("the answer", "") if args.trial is None else (f"trial {args.trial}", f"-trial-{args.trial}")
    )
    out = args.out or f"{study.file_stem}{ending}.starnet"
    snapshot = Snapshot(study, args.trial)
    with replacing(out, inputs=snapshot.files) as scratch:
        scratch.write_bytes(snapshot.model_bytes)
    print(f"Wrote {what} of {study.name} to {out}. Use it with `starnet predict`.")
    return 0
