"""starnet evaluate: how well a saved model or policy does on new rows."""

import argparse
import json
from pathlib import Path
from typing import Any

from ..table_options import add_reading_options, names, reading_options
from .decision_options import add_decision_options, decision_options

_COLUMNS = ("treatment", "outcome", "cluster", "weights")


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "evaluate",
        help="judge a saved model or policy on new rows with their treatment and outcome",
        description="Give Qini, AUTOC, calibration and a policy's value on rows that were not trained on. "
        "Writes a page, and the same figures as JSON beside it.",
    )
    add = parser.add_argument
    add(
        "model", metavar="MODEL", help="a model file from `starnet export`, or a policy from `starnet policy`"
    )
    add("table", metavar="TABLE", help="a CSV, TSV, Excel, Parquet or Stata file")
    add("--compare", type=names, default=[], metavar="A,B", help="columns of other scores; highest is first")
    add("--arm", metavar="LEVEL", help="the arm to rank rows for (default: each row's best predicted arm)")
    add("--out", metavar="FILE", help="the page to write (default: MODEL-evaluation.html)")
    add("--json", action="store_true", help="print the result as JSON")
    add("--assume-new", action="store_true", help="skip the check that none of the rows was trained on")
    add_decision_options(parser)
    add = parser.add_argument_group("columns (by default, named as in training)").add_argument
    for role in _COLUMNS:
        add(f"--{role}", metavar="COL")
    add("--propensity", metavar="P|COL", help="these rows' known chance of treatment, as for `search`")
    add_reading_options(parser)


def run(args: argparse.Namespace) -> int:
    from ...data.io.user_table import TableChoice
    from ...models.prediction_file import evaluate_file
    from ...studies.decision.page import check_page_name, write_evaluation

    out = args.out or f"{Path(args.model).stem}-evaluation.html"
    check_page_name(out)
    choice = TableChoice(**{name: getattr(args, name) for name in (*_COLUMNS, "propensity")})
    options = {"arm": args.arm, "assume_new": args.assume_new, **decision_options(args)}
    result = evaluate_file(args.model, args.table, choice, args.compare, reading_options(args), **options)
    figures = write_evaluation(result, out, inputs=[args.model, args.table])
    print(json.dumps(result.to_dict(), indent=2) if args.json else f"{result}\nWrote {out} and {figures}")
    return 0
