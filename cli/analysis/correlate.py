"""`starnet correlate`: does out-of-bag R² predict the error on test rows?"""

import argparse
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..options import add_study_options

if TYPE_CHECKING:
    from ...studies.correlation.analysis import CorrelationAnalysis


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "correlate",
        help="plot test error against out-of-bag R², where the truth is known",
        description="Correlate out-of-bag R² with a test metric within each study, and draw the plot.",
    )
    add_study_options(parser, several=True)
    parser.add_argument(
        "--out",
        nargs="+",
        action="extend",
        type=Path,
        metavar="FILE",
        help="what to write: .html, .png, .svg, .pdf, or .csv for the trials (default: correlation.html)",
    )
    parser.add_argument(
        "--metric", help="pehe, ate_error, policy_risk, att_error or auc (default: the data's main one)"
    )
    parser.add_argument(
        "--top", type=float, default=0.1, metavar="SHARE", help="share of trials in the insets (default: 0.1)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of tables")


def run(args: argparse.Namespace) -> int:
    from ...data.io.files import check_not_input
    from ...search.storage.catalog import find_any_studies
    from ...studies.correlation.analysis import correlate
    from ...studies.export import export_format

    paths = args.out or [Path("correlation.html")]
    for path in paths:
        export_format(path)
    studies = find_any_studies(args.storage, args.study)
    for path in paths:
        check_not_input(path, _input_files(studies))
    analysis = correlate(studies, args.metric, args.top)
    if args.json:
        tables = {"correlations": analysis.correlations, "selection": analysis.selection}
        tables["comparison"] = analysis.comparison
        records = {name: json.loads(table.to_json(orient="records")) for name, table in tables.items()}
        print(json.dumps({"metric": analysis.studies[0].metric_name, **records, "notices": analysis.notices}))
    else:
        _print_tables(analysis)
    for path in paths:
        print(f"Wrote {analysis.export(path)}", file=sys.stderr)
    return 0


def _input_files(studies: Iterable[object]) -> Iterator[str]:
    from ...search.errors import StudyNotFound
    from ...search.storage.record import StudyRecord

    for study in studies:
        if isinstance(study, StudyRecord):
            with suppress(StudyNotFound):  # a copy from another database has no data
                yield from study.dataset().input_files


def _print_tables(analysis: "CorrelationAnalysis") -> None:
    correlations = analysis.correlations
    for kind in ("pearson", "spearman"):
        figures = (correlations.pop(kind + end) for end in ("", "_low", "_high"))
        correlations[f"{kind.title()} r"] = [
            "-" if r != r else f"{r:.2f} ({low:.2f} to {high:.2f})"
            for r, low, high in zip(*figures, strict=True)
        ]
    selection = analysis.selection.astype({"trial": "string"}).fillna({"trial": "-"})
    print(f"OOB R² against test {analysis.metric.label}, with 95% intervals")
    print(correlations.to_string(index=False))
    print("\nChoosing a trial; regret is how much worse its choice is than the best trial")
    print(selection.to_string(index=False, na_rep="-", float_format="{:.3f}".format))
    if len(analysis.studies) > 1:
        print("\nSide by side: the trial with the best OOB R², and the answer where that is a blend")
        print(analysis.comparison.to_string(index=False, na_rep="-", float_format="{:.3f}".format))
    for notice in analysis.notices:
        print(f"\nNote: {notice}")
