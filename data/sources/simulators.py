"""Seeded families of simulated data with known effects, at any size. The noise has unit variance."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from ..dataset import Dataset
from ..errors import InputError
from .split import Split

MIN_COLUMNS = 5


class World(NamedTuple):
    x: np.ndarray
    baseline: np.ndarray  # the expected outcome without treatment
    effect: np.ndarray
    propensity: np.ndarray


Shape = tuple[int, int]
Family = Callable[[np.random.Generator, Shape], World]


def _interaction(rng: np.random.Generator, shape: Shape) -> World:
    """One interaction of uniform covariates drives both treatment and outcome (Nie & Wager's set-up A)."""
    x = rng.random(shape, dtype=np.float32)
    a, b, c, d, e = x[:, :5].T
    wave = np.sin(np.pi * a * b)
    effect = (a + b) / 2
    return World(x, wave + 2 * (c - 0.5) ** 2 + d + e / 2 - effect / 2, effect, wave.clip(0.1, 0.9))


def _targeted(rng: np.random.Generator, shape: Shape) -> World:
    """Rows are treated because their prospects are poor, and those prospects are far from linear."""
    x = rng.standard_normal(shape, dtype=np.float32)
    a, b, c, d, _ = x[:, :5].T
    baseline = 2 * np.abs(a - 0.5) + 2 * np.tanh(2 * b) + c * (d > 0) - 1.8
    return World(x, baseline, 0.5 + 0.3 * np.tanh(c + d / 2), 0.05 + 0.9 * expit(-baseline))


def _dense(rng: np.random.Generator, shape: Shape) -> World:
    """Every one of the correlated covariates confounds a little, all in the same direction."""
    x = 0.8 * rng.standard_normal(shape, dtype=np.float32)
    x += 0.6 * rng.standard_normal((shape[0], 1), dtype=np.float32)
    index = x @ (1 / np.sqrt(np.arange(1, shape[1] + 1, dtype=np.float32)))
    index /= index.std()
    baseline = 2 * index + 0.4 * index**2
    return World(x, baseline, 0.3 + 0.15 * (x[:, 1] - x[:, 2]), 0.03 + 0.94 * expit(1.8 * index - 0.5))


def _thresholds(rng: np.random.Generator, shape: Shape) -> World:
    """Skewed and binary covariates, with rules that make both treatment and outcome jump."""
    x = rng.standard_normal(shape, dtype=np.float32)
    x[:, 0] = np.exp(0.7 * x[:, 0])
    x[:, 3::2] = x[:, 3::2] > 0.3
    income, b, c, flag, e = x[:, :5].T
    rich, urgent = income > 1.3, (b > 0) & (flag > 0)
    baseline = 2.0 * rich - 2.0 * urgent + 1.0 * (e > -0.5) + 0.5 * np.log(income)
    propensity = expit(0.3 - 2.2 * rich + 2.0 * urgent - 0.8 * (e > -0.5))
    return World(x, baseline, 0.4 + 0.3 * np.sin(c), propensity)


def _with_effect(effect: Callable[[np.ndarray], np.ndarray]) -> Family:
    """Moderate confounding and a smooth baseline, under the given effect."""

    def family(rng: np.random.Generator, shape: Shape) -> World:
        x = rng.standard_normal(shape, dtype=np.float32)
        a, b, c, d, _ = x[:, :5].T
        baseline = a + np.sin(1.5 * b) + 0.5 * c * d
        return World(x, baseline, effect(x), expit(0.7 * a - 0.4 * b))

    return family


CONFOUNDED: dict[str, Family] = {
    "interaction": _interaction,
    "targeted": _targeted,
    "dense": _dense,
    "thresholds": _thresholds,
}
FAMILIES: dict[str, Family] = {
    **CONFOUNDED,
    "null": _with_effect(lambda x: np.zeros(len(x))),
    "constant": _with_effect(lambda x: np.ones(len(x))),
    "weak": _with_effect(lambda x: 1 + 0.15 * x[:, 0] + 0.1 * x[:, 4]),
    "nonlinear": _with_effect(
        lambda x: 1 + 2 * expit(3 * x[:, 0]) * expit(3 * x[:, 2]) + np.cos(2 * x[:, 4])
    ),
}


def simulate_table(family: str, rows: int = 2000, columns: int = 10, seed: int = 1) -> pd.DataFrame:
    """Covariates `x1`, `x2`, ..., then `treated`, `outcome` and `true_effect`, which is no covariate."""
    x, outcome, treated, effect = _draw(family, rows, columns, seed)
    table = pd.DataFrame(x, columns=[f"x{number}" for number in range(1, columns + 1)], copy=False)
    return table.assign(treated=treated.astype(np.int8), outcome=outcome, true_effect=effect)


def simulate(
    family: str, rows: int = 2000, columns: int = 10, seed: int = 1, test_rows: int = 1000
) -> Dataset:
    """`rows` encoded training rows, and `test_rows` more with their true effects in `.test`."""
    return simulate_split(family, rows, columns, seed, test_rows).encode(family, seed, simulated=True)


def simulate_split(family: str, rows: int, columns: int, seed: int, test_rows: int = 1000) -> Split:
    x, outcome, treated, effect = _draw(family, rows + test_rows, columns, seed)
    return Split(x[:rows], outcome[:rows], treated[:rows], x[rows:], {"effect": effect[rows:]})


def _draw(family: str, rows: int, columns: int, seed: int) -> tuple[np.ndarray, ...]:
    if family not in FAMILIES:
        raise InputError(
            f"There is no simulated family called {family!r}. Choose from {', '.join(FAMILIES)}."
        )
    if columns < MIN_COLUMNS or rows < 2:
        raise InputError(
            f"A simulation needs at least 2 rows and {MIN_COLUMNS} columns, not {rows} x {columns}."
        )
    rng = np.random.default_rng(seed)
    world = FAMILIES[family](rng, (rows, columns))
    treated = rng.random(rows) < world.propensity
    effect = world.effect.astype(np.float64)
    return world.x, world.baseline + treated * effect + rng.standard_normal(rows), treated, effect
