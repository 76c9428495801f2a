"""`starnet status`: progress, workers, the best trial and failures."""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING, Any

from .. import text
from ..options import add_study_options

if TYPE_CHECKING:
    from ...search.status import Status

_FAILURES_SHOWN = 10


def add_parser(subparsers: Any) -> None:
    summary = "show progress, workers, the best trial and failures"
    parser = subparsers.add_parser("status", help=summary, description=f"For each study, {summary}.")
    add_study_options(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object a line for each study")


def run(args: argparse.Namespace) -> int:
    from ...search.status import read_status
    from ...search.storage.catalog import find_studies

    for status in read_status(find_studies(args.storage, args.study)):
        print(json.dumps(status.as_dict()) if args.json else _describe(status))
    return 0


def headline(status: Status) -> str:
    counts, paused = status.counts, sum(entry.paused for entry in status.entries)
    counts.update(paused=paused, WAITING=-paused, by_hand=status.added_by_hand)
    words = {"PRUNED": "pruned", "FAIL": "failed", "RUNNING": "running", "WAITING": "waiting"}
    words |= {"paused": "paused in the race", "by_hand": "added by hand"}
    tally = [
        f"{counts['COMPLETE']} complete",
        *(f"{counts[s]} {word}" for s, word in words.items() if counts[s]),
    ]
    if not status.finished:
        budget = "its budget" if status.planned is None else f"{status.planned} trials"
        state = f"{status.fraction():.0%} of {budget} done"
    elif len(status.done) < (status.budget.trials or 0):
        state = f"finished short of {status.budget.trials} trials, with nothing left to try"
    else:
        state = "finished"
    return f"{status.name}: {state} ({', '.join(tally)})"


def _describe(status: Status) -> str:
    from ...search.status import describe_answer, duration

    record, lines = status.as_dict(), []
    if best := status.best:
        lines.append(text.best_trial(best.number, status.metric_label, best.value or 0.0, best.params))
        lines.append(f"Answer: {describe_answer(status.weights)}")
    if status.added_by_hand:
        lines.append("Trials added by hand have no model, so none of them is the best here or in the answer.")
    lines.extend(
        "Worker: process {pid} on {host} ({device}), trial {trial}".format(**w) for w in record["workers"]
    )
    if not status.finished and not status.workers:
        lines.append("No worker is on it. `starnet worker` carries it on.")
    if status.seconds_left:
        lines.append(f"Time left: about {duration(status.seconds_left)}")
    for entry in status.failures[-_FAILURES_SHOWN:]:
        fate = "Failed" if entry.state == "FAIL" else "Retried"
        lines.append(f"{fate}: trial {entry.number} ({text.settings(entry.params)}): {entry.reason}")
    if (hidden := len(status.failures) - _FAILURES_SHOWN) > 0:
        lines.append(f"--json lists {hidden} earlier failures too.")
    return "\n  ".join([headline(status), *lines])
