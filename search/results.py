"""What a search found, as plain records."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from optuna.trial import FrozenTrial
from sqlalchemy import Connection, text

from .selection import ranked
from .stored import StoredStudy


def trial_records(study: StoredStudy) -> list[dict[str, Any]]:
    """One flat record for each trial, best first: number, state, score, settings and attributes."""
    entries, attributes = study.database.read(lambda c: (study.ledger.read(c), _attributes(c, study)))
    rank = {entry.number: place for place, entry in enumerate(ranked(entries))}
    entries.sort(key=lambda e: (rank.get(e.number, math.inf), math.inf if e.score is None else -e.score))
    return [
        {"number": entry.number, "state": entry.state, study.spec.metric: entry.score}
        | {name: entry.params[name] for name in study.spec.space}
        | dict(sorted(attributes[entry.number].items()))
        for entry in entries
    ]


def _attributes(connection: Connection, study: StoredStudy) -> dict[int, dict[str, Any]]:
    """Straight from Optuna's tables: its own reader takes a second over two thousand trials."""
    query = text(
        "SELECT number, key, value_json FROM trials JOIN trial_user_attributes USING (trial_id) "
        "WHERE study_id = :study"
    )
    attributes: dict[int, dict[str, Any]] = defaultdict(dict)
    for number, key, value in connection.execute(query, {"study": study.optuna_id()}):
        attributes[number][key] = json.loads(value)
    return attributes


def study_result(study: StoredStudy) -> dict[str, Any]:
    """The best trial, the average effect that it gives, and its test metrics where the truth is known."""
    best = study.best_trial()
    result = {
        "study": study.name,
        "realisation": study.about["realisation"],
        "best": {"number": best.number, "params": best.params, study.spec.metric: best.value},
        "rows_used": study.about["rows"],
        "ate": None,
    }
    if study.spec.estimator != "single":
        from ..models.average_effect import effect_summary  # slow to import, and `trials` has no need of it

        dataset = study.dataset()
        result |= effect_summary(dataset, study.oob_outcomes(best.number), study.propensity(dataset))
    if metrics := _test_metrics(best):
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


def _test_metrics(trial: FrozenTrial) -> dict[str, float]:
    return {name.removeprefix("test_"): v for name, v in trial.user_attrs.items() if name.startswith("test_")}
