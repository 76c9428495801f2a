"""Search spaces: each axis is a list of choices or a numeric range."""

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


def configuration_key(params: Params) -> str:
    """The text by which a configuration is stored and recognised."""
    return json.dumps({name: params[name] for name in SETTING_NAMES if name in params})


class Space:
    def __init__(self, axes: Mapping[str, Any]) -> None:
        self.distributions = {name: _distribution(name, axes[name]) for name in SETTING_NAMES if name in axes}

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

    def member(self, name: str, value: Any) -> Any:
        """`value` as the axis spells it, so that 0 and 0.0 are one configuration."""
        axis: Any = self.distributions[name]
        if isinstance(axis, CategoricalDistribution):
            inside = value in axis.choices
        else:
            inside = isinstance(value, int | float) and axis.low <= value <= axis.high
            inside = inside and (axis.step is None or _is_whole((value - axis.low) / axis.step))
        if not inside:
            raise InputError(
                f"The portfolio uses {name} = {value!r}, which is not in the space. Add it there."
            )
        return axis.to_external_repr(axis.to_internal_repr(value))


def _distribution(name: str, axis: Any) -> BaseDistribution:
    if isinstance(axis, list | tuple) and axis and all(isinstance(v, int | float | str) for v in axis):
        if len(set(axis)) < len(axis):
            raise InputError(f"The axis {name} lists a value twice. List each once.")
        return CategoricalDistribution(axis)
    if isinstance(axis, Mapping) and {"low", "high"} <= set(axis) <= {"low", "high", "log", "step"}:
        whole = isinstance(axis["low"], int) and isinstance(axis["high"], int)
        try:
            return (IntDistribution if whole else FloatDistribution)(**axis)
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


def _is_whole(number: float) -> bool:
    return math.isclose(number, round(number), abs_tol=1e-8)
