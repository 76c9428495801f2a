"""What defines one network and its training."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from ..data.dataset import Dataset
from ..data.errors import InputError

MAX_MEMBERS = 2000
MAX_BAG_WEIGHTS = 250_000_000
MAX_BAG_DRAWS = 1_000_000_000  # members times rows
RACE_STAGES = (8, 24)  # member counts at which a growing bag reports its score

_BLEND_TEMPERATURE = 8
_SECONDS_PER_PRODUCT = 9e-12
_SECONDS_PER_TRIAL = 0.15
_CHOICES = {"activation": ("tanh", "elu"), "recipe": ("short", "paper")}
_WHOLE_NUMBERS = {"layers": (0, 3), "width": (1, 1024), "steps": (1, 10_000_000), "batch_size": (32, 65_536)}
_PENALTIES = ("l2", "l1", "head_penalty", "slope_penalty")
_FLAGS = ("propensity", "skip", "linear", "jumps")


@dataclass(frozen=True)
class Settings:
    """The fields are described on `BaggedSTARNet`."""

    layers: int = 1
    width: int = 2
    activation: str = "tanh"
    l2: float = 1e-3
    propensity: bool = False
    l1: float = 0.0
    head_penalty: float = 0.0
    skip: bool = False
    linear: bool = False
    slope_penalty: float = 0.0
    jumps: bool = False
    learning_rate: float | None = None
    steps: int = 2000
    batch_size: int = 1024
    recipe: str = "short"

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be {' or '.join(choices)}, not {getattr(self, name)!r}.")
        for name, (low, high) in _WHOLE_NUMBERS.items():
            self._store(name, whole_number(name, getattr(self, name), low, high))
        for name in _PENALTIES + (() if self.learning_rate is None else ("learning_rate",)):
            value = getattr(self, name)
            if not isinstance(value, Real) or isinstance(value, bool) or not 0 <= float(value) < math.inf:
                raise InputError(f"{name} must be a finite number, 0 or more, not {value!r}.")
            self._store(name, float(value))
        for name in _FLAGS:
            value = getattr(self, name)
            if not isinstance(value, bool | np.bool_):
                raise InputError(f"{name} must be true or false, not {value!r}.")
            self._store(name, bool(value))

    def rows_per_arm(self, arms: int) -> int:
        return max(self.batch_size // arms, 16)

    def _store(self, name: str, value: object) -> None:
        # Plain Python values, because NumPy's cannot be written as JSON.
        object.__setattr__(self, name, value)


def whole_number(name: str, value: object, low: int, high: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")
    return int(value)


def check_members(n_members: int, rows: int) -> int:
    members = whole_number("n_members", n_members, 1, MAX_MEMBERS)
    if members * rows > MAX_BAG_DRAWS:
        raise InputError(f"With {rows:,} rows, the limit is {MAX_BAG_DRAWS // rows:,} members. Use fewer.")
    return members


def check_bag_size(settings: Settings, dataset: Dataset, n_members: int) -> None:
    """Refuse a bag that is too large, before its memory is taken."""
    rows, features = dataset.x.shape
    members = check_members(n_members, rows)
    weights = (
        members * settings.width * (features + (settings.layers - 1) * settings.width) * bool(settings.layers)
    )
    if weights > MAX_BAG_WEIGHTS:
        raise InputError(
            f"{members:,} such networks hold {weights:,} weights; the limit is {MAX_BAG_WEIGHTS:,}. "
            "Use fewer members, a smaller width or fewer columns."
        )


def blend_margin(score: float, units: int) -> float:
    """How far below this out-of-bag R² a bag's weight in the blend has fallen by a factor of e."""
    return _BLEND_TEMPERATURE * max(1 - score, 1e-12) / units


def training_work(settings: Settings, dataset: Dataset, n_members: int) -> float:
    """The cost of training and scoring a bag, in nominal core-seconds: a formula, so that budgets repeat."""
    rows, features = dataset.x.shape
    in_bag = 0.632 * np.bincount(dataset.arm)
    rows_per_arm = settings.rows_per_arm(dataset.n_arms)
    batch = float(np.minimum(in_bag, rows_per_arm).sum())
    units = settings.layers * settings.width
    readers = (settings.width if units else dataset.n_arms) + dataset.n_arms * settings.linear
    products = 2 * features * readers + 3 * max(units - settings.width, 0) * settings.width
    # Other work, as the number of multiply-adds that would take as long.
    gathering = 16 * features if in_bag.max() > rows_per_arm else 0
    training = settings.steps * batch * (products + gathering + 40 * units + 150)
    scoring = rows * (4 * products + 16_000)
    return _SECONDS_PER_TRIAL + n_members * _SECONDS_PER_PRODUCT * (training + scoring)
