"""Reading the treatment and the outcome: which level is the control, and which counts as the event."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from .encoding.cells import as_floats, interpret
from .encoding.labels import factorize_labels, find_name, label_key, listing, tidy
from .errors import InputError

_MAX_ARMS = 20
_NO = r"0|false|no|n|none|(no|not|non)[ _-].*"
_YES = r"true|yes|y"
_CONTROL = re.compile(rf"{_NO}|-1|control|ctrl|placebo|untreated|unexposed|hold[ _-]?out|control[ _-]group")
_TREATED = re.compile(rf"{_YES}|treated|treatment|treat|exposed|intervention")
# "failure" is in neither: beside "success" it is the baseline, and beside "censored" the event.
_NO_EVENT = re.compile(rf"{_NO}|alive|survived|censored|negative|absent")
_EVENT = re.compile(rf"{_YES}|t|dead|died|death|event|success|pass(ed)?|positive|present")


class Outcome(NamedTuple):
    y: np.ndarray  # NaN where missing
    levels: tuple[str, str] = ("0", "1")  # those read as 0 and as 1, if it is binary
    event_is_evident: bool = True


def read_arms(values: pd.Series, control: object = None, treated: object = None) -> tuple[str, ...]:
    """The labels of the arms to compare, the control first."""
    if (count := values.nunique()) > _MAX_ARMS * 5:
        raise _not_arms(values, count)
    _, labels = factorize_labels(values, label_key)
    if len(labels) > _MAX_ARMS:
        raise _not_arms(values, len(labels))
    if len(labels) < 2:
        found = f"only {labels[0]!r}" if labels else "no values"
        raise InputError(f"Treatment {values.name!r} has {found}. Both treated and control rows are needed.")
    return tuple(labels[arm] for arm in _choose_arms(str(values.name), labels, control, treated))


def _not_arms(values: pd.Series, count: int) -> InputError:
    return InputError(
        f"Treatment {values.name!r} has {count:,} different values; the limit is {_MAX_ARMS} arms. A "
        "continuous treatment is not supported: give a column that says which arm each row is in."
    )


def _choose_arms(name: str, labels: list[str], control: object, treated: object) -> list[int]:
    first, second = (
        None if level is None else find_name(tidy(level), labels, f"level of {name!r} called")
        for level in (control, treated)
    )
    if first is None:
        first = evident_control(labels, second)
    if first is None:
        raise InputError(
            f"Treatment {name!r} has the levels {listing(labels, _MAX_ARMS)}. Say which is the control with "
            "--control (in Python, control=)."
        )
    if first == second:
        raise InputError(f"Control and treated are both {labels[first]!r}. Name two different levels.")
    if second is not None:
        return [first, second]
    sizes = pd.to_numeric(pd.Series(labels), errors="coerce")  # doses go by size, so 5 comes before 10
    return [first, *sizes.drop(first).sort_values(kind="stable").index]


def evident_control(labels: list[str], treated: int | None = None) -> int | None:
    """The position of the control, where the labels' wording settles it."""
    if len(labels) == 2:
        return _evident_baseline(labels, _CONTROL, _TREATED) if treated is None else 1 - treated
    controls = [i for i, label in enumerate(labels) if _CONTROL.fullmatch(label_key(label)) and i != treated]
    return controls[0] if len(controls) == 1 else None


def _evident_baseline(labels: list[str], baseline: re.Pattern[str], contrast: re.Pattern[str]) -> int | None:
    """Which of two labels is the baseline, where their wording settles it."""
    keys = [label_key(label) for label in labels]
    if set(keys) == {"-1", "0"}:
        return None
    votes = {i for i in (0, 1) if baseline.fullmatch(keys[i]) or contrast.fullmatch(keys[1 - i])}
    return votes.pop() if len(votes) == 1 else None


def read_outcome(values: pd.Series, event: object = None) -> Outcome:
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    if event is None:
        typed = interpret(values)
        if types.is_numeric_dtype(typed.dtype) and not types.is_bool_dtype(typed.dtype):
            return Outcome(_finite_outcome(typed))
    codes, labels = factorize_labels(values, label_key)
    if len(labels) > 2:
        raise InputError(
            f"Outcome {values.name!r} has the levels {listing(labels, 6)}. It must be a number or have two "
            "levels: recode it, or name words that mean no value in --missing."
        )
    if len(labels) < 2:
        return Outcome(np.where(codes < 0, np.nan, 0.0))
    if event is None:
        baseline = _evident_baseline(labels, _NO_EVENT, _EVENT)
    else:
        baseline = 1 - find_name(tidy(event), labels, f"level of {values.name!r} called")
    chosen = int(np.bincount(codes[codes >= 0]).argmin()) if baseline is None else 1 - baseline
    levels = labels[1 - chosen], labels[chosen]
    return Outcome(np.where(codes < 0, np.nan, codes == chosen), levels, baseline is not None)


def _finite_outcome(values: pd.Series) -> np.ndarray:
    y = as_floats(values)
    if (infinite := np.isinf(y)).any():
        raise InputError(
            f"Outcome {values.name!r} is infinite in {infinite.sum():,} rows, first in data row "
            f"{infinite.argmax() + 1:,}. Correct those values, or leave them empty to drop the rows."
        )
    return y
