"""Search spaces: each axis is a list of choices or a numeric range. A list of numbers is ordered."""

import dataclasses
import itertools
import json
import math
from collections.abc import Mapping
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from ...data.errors import InputError
from ...models.settings import Settings

Params = dict[str, Any]

MAX_GRID = 100_000
SETTING_NAMES = [field.name for field in dataclasses.fields(Settings)]

_RANGES: dict[bool, Any] = {True: IntDistribution, False: FloatDistribution}  # by whether it is whole
_LOG_RATIO = 16  # a list whose ends are this far apart is plotted on a log scale


def configuration_key(params: Params) -> str:
    """The text by which a configuration is stored and recognised."""
    return json.dumps({name: params[name] for name in SETTING_NAMES if name in params})


class Space:
    """`distributions` are the axes as given. Optuna's own have no ordered list, so a list of numbers is
    `ranked` for a sampler, and `recorded` as the range that it spans.
    """

    def __init__(self, axes: Mapping[str, Any]) -> None:
        self.distributions = {name: _distribution(name, axes[name]) for name in SETTING_NAMES if name in axes}
        self._ordered = {
            name: sorted(axes[name])
            for name, axis in self.distributions.items()
            if isinstance(axis, CategoricalDistribution) and all(map(_is_number, axis.choices))
        }
        ranks = {name: IntDistribution(0, len(values) - 1) for name, values in self._ordered.items()}
        self.ranked = self.distributions | ranks

    @property
    def size(self) -> float:
        """The number of configurations; infinite where an axis is continuous."""
        return math.prod(
            math.inf if (c := _choices(d)) is None else len(c) for d in self.distributions.values()
        )

    def configurations(self) -> list[Params]:
        names = list(self.distributions)
        combinations = itertools.product(*(_choices(self.distributions[name]) for name in names))
        return [dict(zip(names, values, strict=True)) for values in combinations]

    def extremes(self, name: str) -> tuple[Any, ...]:
        """The values to validate: all of an axis's choices, or both ends of its range."""
        axis: Any = self.distributions[name]
        return tuple(axis.choices) if isinstance(axis, CategoricalDistribution) else (axis.low, axis.high)

    def spelled(self, name: str, value: Any) -> Any:
        """`value` as the axis spells it, so that 0 and 0.0 are one configuration; None if it is absent."""
        axis: Any = self.distributions.get(name)
        return axis.to_external_repr(axis.to_internal_repr(value)) if axis and _holds(axis, value) else None

    def member(self, name: str, value: Any) -> Any:
        if (spelled := self.spelled(name, value)) is None:
            raise InputError(
                f"The portfolio uses {name} = {value!r}, which is not in the space. Add it there."
            )
        return spelled

    def to_ranks(self, params: Params) -> Params | None:
        """The configuration as a sampler sees it; None if it is outside the space."""
        if params.keys() != self.ranked.keys():
            return None
        if not all(_holds(axis, params[name]) for name, axis in self.distributions.items()):
            return None
        return params | {name: values.index(params[name]) for name, values in self._ordered.items()}

    def from_ranks(self, ranks: Params) -> Params:
        return ranks | {name: values[ranks[name]] for name, values in self._ordered.items()}

    def recorded(self, params: Params) -> dict[str, BaseDistribution]:
        """What Optuna stores with a trial's settings. A queued trial's may lie beyond the space."""
        return {name: self._recorded(name, value) for name, value in params.items()}

    def _recorded(self, name: str, value: Any) -> BaseDistribution:
        axis: Any = self.distributions.get(name) or CategoricalDistribution([value])
        if isinstance(axis, CategoricalDistribution) and all(map(_is_number, axis.choices)):
            numbers: Any = axis.choices
            kind = _RANGES[isinstance(getattr(Settings, name), int)]
            axis = kind(min(numbers), max(numbers), log=0 < _LOG_RATIO * min(numbers) <= max(numbers))
        if _holds(axis, value):
            return axis
        # Optuna lets a range grow from trial to trial, but not change its kind.
        if isinstance(axis, FloatDistribution | IntDistribution) and (value > 0 or not axis.log):
            kind = _RANGES[isinstance(axis, IntDistribution)]
            wider = kind(min(axis.low, value), max(axis.high, value), log=axis.log)
            if _holds(wider, value):
                return wider
        raise InputError(f"The axis {name} cannot hold {value!r}. Start a study whose space has it.")


def _distribution(name: str, axis: Any) -> BaseDistribution:
    if isinstance(axis, list | tuple) and axis and all(isinstance(v, int | float | str) for v in axis):
        if len(set(axis)) < len(axis):
            raise InputError(f"The axis {name} lists a value twice. List each once.")
        return CategoricalDistribution(axis)
    if isinstance(axis, Mapping) and {"low", "high"} <= set(axis) <= {"low", "high", "log", "step"}:
        whole = isinstance(axis["low"], int) and isinstance(axis["high"], int)
        try:
            return _RANGES[whole](**axis)
        except (TypeError, ValueError) as error:
            raise InputError(f"The range of {name} cannot be used: {error}") from None
    raise InputError(
        f"The axis {name} must be a list such as [1, 2] or a range such as "
        "{ low = 1e-4, high = 0.1, log = true }. A fixed value belongs under [training]."
    )


def _choices(axis: Any) -> Any:
    if isinstance(axis, CategoricalDistribution):
        return axis.choices
    return range(axis.low, axis.high + 1, axis.step) if isinstance(axis, IntDistribution) else None


def _holds(axis: Any, value: Any) -> bool:
    if isinstance(axis, CategoricalDistribution):
        return value in axis.choices
    if not _is_number(value) or not axis.low <= value <= axis.high:
        return False
    steps = 0 if axis.step is None else (value - axis.low) / axis.step
    return math.isclose(steps, round(steps), abs_tol=1e-8)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
