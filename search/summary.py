"""What a search found, as plain data for JSON."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import pandas as pd

from ..models.inference.averages import NUMBERS
from .answer import ANSWER_ATTRIBUTE
from .stored import StoredStudy


def study_result(study: StoredStudy) -> dict[str, Any]:
    """The best trial, and the answer's average effect and, where the truth is known, test metrics."""
    best = study.best_trial()
    result = {
        "study": study.name,
        "realisation": study.about["realisation"],
        "best": {"number": best.number, "params": best.params, study.spec.metric: best.value},
        "rows_used": study.about["rows"],
        "weights": study.trial_weights_,
        "ate": None,
    }
    if study.spec.estimator != "single":
        averages = {str(label): _averages(row) for label, row in study.average_effects().iterrows()}
        result |= {"arms": averages} if len(averages) > 1 else next(iter(averages.values()))
        if len(averages) > 1:
            result["note"] = f"The {len(averages)} intervals hold all together 95% of the time."
    # The answer's own scores, where it is not simply the best trial.
    scores = study.study.user_attrs.get(ANSWER_ATTRIBUTE, best.user_attrs)
    if metrics := {name.removeprefix("test_"): v for name, v in scores.items() if name.startswith("test_")}:
        result["test"] = metrics
    return result


def summarise(results: Sequence[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """The mean, median and standard error of each test metric over two or more realisations."""
    summary = {}
    for name in results[0].get("test", {}):
        values = [result["test"][name] for result in results if name in result.get("test", {})]
        if len(values) > 1:
            summary[name] = {
                "mean": statistics.fmean(values),
                "median": statistics.median(values),
                "standard_error": statistics.stdev(values) / math.sqrt(len(values)),
            }
    return summary


def _averages(row: pd.Series) -> dict[str, Any]:
    found = {"ate": None, "note": None if pd.isna(row["note"]) else row["note"]}
    if pd.notna(row["estimand"]):
        found[row["estimand"].lower()] = {name: float(row[name]) for name in NUMBERS}
    return found
