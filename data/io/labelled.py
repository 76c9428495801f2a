"""Giving columns with value labels their parts: the codes decide, and the labels name the levels."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..encoding.cells import read_numbers
from ..encoding.labels import factorize_labels, label_key, listing, tidy
from ..encoding.value_labels import ValueLabels, as_labels, distinct_labels
from ..errors import InputError
from ..roles import evident_control

_NO_ANSWER = re.compile(
    r".*\b(refused|do(n.?t| not) know|no (answer|response)|not (applicable|asked|stated|ascertained)|"
    r"inapplicable|skipped|dk)\b.*"
)
_NEGATED = re.compile(r"(no|not|non)[ _-]")


def level_name(level: str | None, labels: ValueLabels) -> str | None:
    """The label of a level that was given by its code."""
    return level and distinct_labels(labels).get(label_key(level), level)


def default_control(codes: pd.Series, labels: ValueLabels) -> str | None:
    """The label of the arm that the codes make the control, unless a label such as "placebo" says which."""
    levels = factorize_labels(codes, label_key)[1]
    names = [level_name(level, labels) or level for level in levels]
    by_code, by_label = evident_control(levels), evident_control(names)
    if by_label is None or by_code is None:
        return None if by_code is None else names[by_code]
    if by_label != by_code and _NEGATED.match(label_key(names[by_label])):  # 1 = "non-smoker" may be meant
        raise InputError(
            f"In {codes.name!r}, the codes make {names[by_code]!r} the control, and the labels "
            f"{names[by_label]!r}. Name it with --control."
        )
    return names[by_label]


def labelled_outcome(
    codes: pd.Series, labels: ValueLabels, event: str | None
) -> tuple[pd.Series, str | None]:
    """The outcome and its event. Two labelled codes are levels; anything else is a number."""
    present = factorize_labels(codes, label_key)[1]
    if event is None and not (len(present) == 2 and set(present) <= set(labels)):
        if outlying := outlying_labels(codes, labels):
            raise InputError(
                f"Outcome {codes.name!r} holds the labelled codes {listing(outlying)}. If they mean no "
                "value, name them in --missing; if they are measurements, remove their labels."
            )
        return codes, None
    event = "1" if event is None and present == ["0", "1"] else event
    return as_labels(codes, labels, ()), level_name(event, labels)


def outlying_labels(codes: pd.Series, labels: ValueLabels) -> Sequence[str]:
    """Codes labelled as no answer, or further from the unlabelled values than those are wide."""
    present = np.unique(read_numbers(codes.dropna()))
    named = {code: labels[tidy(code)] for code in present[np.isin(present, [float(code) for code in labels])]}
    plain = np.setdiff1d(present, list(named))
    return [
        f"{tidy(code)} = {label}"
        for code, label in named.items()
        if _NO_ANSWER.fullmatch(label_key(label))
        or (len(plain) > 1 and abs(code - code.clip(plain[0], plain[-1])) > np.ptp(plain))
    ]
