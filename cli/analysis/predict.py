"""starnet predict: each row's effect and interval, from a saved model."""

import argparse
import sys
import warnings

from ..table_options import add_reading_options, names, reading_options


def add_parser(subparsers: argparse._SubParsersAction) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(
        "predict",
        help="write each row's effect and interval, from a saved model",
        description="Write each row's two outcomes, effect and interval, in the table's own row order. "
        "A policy file adds the recommended arm.",
    )
    parser.add_argument(
        "model", metavar="MODEL", help="a model file from `starnet export`, or a policy from `starnet policy`"
    )
    parser.add_argument("table", metavar="TABLE", help="a CSV, TSV, Excel, Parquet or Stata file")
    parser.add_argument(
        "--out", required=True, metavar="FILE", help="the .csv, .tsv, .xlsx or .parquet to write"
    )
    parser.add_argument("--level", type=float, default=0.95, help="the intervals' level (default: 0.95)")
    parser.add_argument(
        "--keep",
        type=names,
        metavar="A,B",
        help="columns to copy to the output (default: all but the covariates)",
    )
    add_reading_options(parser)
    return parser


def run(args: argparse.Namespace) -> int:
    from ...models.prediction_file import predict_file

    with warnings.catch_warnings(record=True) as remarks:
        rows, schema = predict_file(
            args.model, args.table, args.out, level=args.level, keep=args.keep, **reading_options(args)
        )
    for remark in remarks:
        print(f"Note: {remark.message}", file=sys.stderr)
    print(f"Wrote {rows:,} rows to {args.out}: the effect of {schema.contrast}.")
    return 0
