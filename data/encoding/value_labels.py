"""Codes that have names, as in a Stata file. Either the code or its label may stand for a value."""

from collections import Counter
from collections.abc import Mapping, Sequence

import pandas as pd

from .cells import blank_out, is_typed
from .labels import MISSING_VALUES, codes_among, label_key, relabel

ValueLabels = Mapping[str, str]  # each code's label


def distinct_labels(labels: ValueLabels) -> dict[str, str]:
    """The labels, with the code added to any that could also stand for another code."""
    uses = Counter(key for code, label in labels.items() for key in {label_key(code), label_key(label)})
    return {
        code: label if uses[label_key(label)] == 1 else f"{label} ({code})" for code, label in labels.items()
    }


def missing_codes(labels: ValueLabels, markers: Sequence[str], words: bool = True) -> list[str]:
    """The user's markers, and the codes whose label is one of them or, with `words`, says "no value"."""
    keys = {label_key(marker) for marker in markers} | (MISSING_VALUES - {"none"} if words else set())
    return [*markers, *(code for code, label in labels.items() if label_key(label) in keys)]


def as_codes(values: pd.Series, labels: ValueLabels, markers: Sequence[str]) -> pd.Series:
    """The column with codes in place of labels, and without what marks a missing value."""
    if labels and not is_typed(values):
        values = relabel(values, {label: code for code, label in distinct_labels(labels).items()})
    return blank_out(values, missing_codes(labels, markers))


def as_labels(values: pd.Series, labels: ValueLabels, markers: Sequence[str]) -> pd.Series:
    return relabel(as_codes(values, labels, markers), distinct_labels(labels))


def spelt_like(values: pd.Series, labels: ValueLabels, levels: Sequence[str]) -> pd.Series:
    """Codes in whichever spelling, labels or codes, a model's `levels` use."""
    if not labels:
        return values
    spellings = distinct_labels(labels), labels, {code: code for code in labels}
    return relabel(
        values,
        max(spellings, key=lambda names: (codes_among(pd.Series([*names.values()]), levels) >= 0).sum()),
    )
