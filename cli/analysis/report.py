"""starnet report: one page on what a study found and how far to trust it."""

import argparse
from typing import TYPE_CHECKING, Any

from ..options import add_study_options
from ..table_options import READING, add_reading_options, names, reading_options

if TYPE_CHECKING:
    from ...data.dataset import Dataset


def add_parser(subparsers: argparse._SubParsersAction) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(
        "report",
        help="write a page on the average effect, how far to trust it, and whether it varies",
        description="Write a self-contained report on a study's answer.",
    )
    add_study_options(parser)
    add = parser.add_argument
    add("--out", metavar="FILE", help="a .html, .pdf, .xlsx or .json file (default: STUDY-report.html)")
    add("--by", type=names, default=[], metavar="A,B", help="columns for whose groups to give the effect")
    add("--cuts", type=_cuts, action="append", default=[], metavar="COL=X,Y", help="group by COL, cut there")
    add("--modifiers", type=names, default=[], metavar="A,B", help="columns to give the effect's slope on")
    add("--arm", metavar="LEVEL", help="one arm to report on (default: all)")
    add("--against", metavar="LEVEL", help="the arm to compare with (default: the control)")
    add("--better", choices=["higher", "lower"], help="which outcome is wanted, for the decision")
    add("--figures", metavar="FOLDER", help="write each chart there too")
    add("--figure-format", choices=["svg", "png"], default="svg", help="(default: svg)")
    add("--table", metavar="FILE", help="where columns that are not covariates are, if the table has moved")
    add_reading_options(parser)
    return parser


def run(args: argparse.Namespace) -> int:
    from ...search.stored import open_study
    from ...studies.report.output import write_report

    stored = open_study(args.storage, args.study)
    out, cuts = args.out or f"{stored.file_stem}-report.html", dict(args.cuts)
    by = list(dict.fromkeys([*args.by, *cuts]))
    columns = _other_columns(stored.dataset_, [*by, *args.modifiers], args)
    options = {name: getattr(args, name) for name in ("arm", "against", "better", "figures", "figure_format")}
    findings = write_report(
        stored,
        out,
        [columns.get(name, name) for name in by],
        cuts=cuts,
        modifiers=[columns.get(name, name) for name in args.modifiers],
        inputs=[args.table] if args.table else [],
        **options,
    )
    print(findings)
    print(f"Wrote {out}" + f", and its charts to {args.figures}" * bool(args.figures))
    return 0


def _cuts(text: str) -> tuple[str, list[str]]:
    name, _, edges = text.rpartition("=")
    if not (name and names(edges)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a column and its cut points, such as age=40,60")
    return name, names(edges)


def _other_columns(dataset: "Dataset", wanted: list[str], args: argparse.Namespace) -> dict[str, Any]:
    """Those that the study does not store, read from its table once that is shown to hold the same rows."""
    import numpy as np

    from ...data.encoding.labels import label_key, listing
    from ...data.errors import InputError
    from ...data.io.tables import TableFile

    schema, path = dataset.schema, args.table or next(iter(dataset.input_files), None)
    stored = set(map(label_key, schema.covariates))
    if not (others := [name for name in wanted if label_key(name) not in stored]) or path is None:
        return {}
    reading: dict[str, Any] = {
        name: value for name, value in dataset.input_options.items() if name in READING
    }
    reading |= {"missing": schema.encoder.missing, **reading_options(args)}
    try:
        table = TableFile(path, [schema.outcome], **reading)
    except InputError as error:
        raise InputError(
            f"{error} The study has no {listing(others)}, so name its table with --table."
        ) from None
    outcome, treatment, *found = table.resolve([schema.outcome, schema.treatment, *others])
    frame = table.read([outcome, treatment, *found], as_text=[treatment, *[outcome] * schema.binary])
    if not (
        len(frame) == dataset.n_given
        and np.allclose(dataset.from_input_order(schema.encode_outcome(frame[outcome])), dataset.y, atol=0)
        and np.array_equal(dataset.from_input_order(schema.encode_arms(frame[treatment])), dataset.arm)
    ):
        raise InputError(
            f"{path} does not hold the study's rows in their order, so it cannot give {listing(others)}. "
            "Name the table as it was with --table."
        )
    return {name: frame[spelling] for name, spelling in zip(others, found, strict=True)}
