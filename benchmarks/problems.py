"""Random problems with known effects, each fixed by its seed. The real covariates come from STARNET_DATA.

The default search was designed on seeds below `UNTOUCHED`, and is reported on those from it upwards.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit

from starnet.data.sources.downloads import data_folder
from starnet.data.sources.split import Split

UNTOUCHED = 10_070
TEST_ROWS = 1000
EFFECTS = ("smooth", "stepped", "sparse", "dense", "absent")
OUTCOMES = ("even", "uneven", "heavy-tailed", "even", "binary", "rare", "mostly zero")
# Quantiles: most tables are small, as in practice.
ROWS = {0: 200, 0.15: 500, 0.5: 1500, 0.85: 4000, 0.96: 15_000, 1: 50_000}
COLUMNS = {0: 5, 0.5: 12, 0.85: 40, 1: 300}
MIN_TREATED, MIN_EVENTS = 30, 40
REAL_COVARIATES = {
    "acic2016/x.csv": None,
    "tables/NHEFS.csv": "sex,race,age,education,smokeintensity,smokeyrs,exercise,active,wt71,ht,income",
    "tables/hillstrom.csv": "recency,history,mens,womens,zip_code,newbie,channel",
}

Rng = np.random.Generator


class Problem(NamedTuple):
    split: Split
    kinds: dict[str, str]  # the problem's kind under each heading of the results


def draw_problem(seed: int) -> Problem:
    """Effects and outcomes take turns, so any 35 seeds in a row hold every pair."""
    rng = np.random.default_rng([seed, 14])
    effect_kind, outcome_kind = EFFECTS[seed % len(EFFECTS)], OUTCOMES[seed % len(OUTCOMES)]
    rows = max(_from_quantiles(rng, ROWS), 1500 if outcome_kind == "rare" else 0)
    real = rng.random() < 0.3
    table = _real_table(rng, rows) if real else _simulated_table(rng, rows)
    rows = len(table) - min(TEST_ROWS, len(table) // 5 if real else TEST_ROWS)
    z = _numeric(rng, table)
    z = z[:, rng.permutation(z.shape[1])]

    baseline = _unit(sum(SHAPES[name](rng, z) for name in rng.choice(list(SHAPES), 2)))
    share = max(
        np.exp(rng.uniform(np.log(0.02), np.log(0.5))) if rng.random() < 0.5 else 0.5, MIN_TREATED / rows
    )
    confounding = rng.choice([0, 0.5, 1, 1.8])
    selection = _unit(rng.choice([-1, 1]) * baseline + SHAPES[rng.choice(list(SHAPES))](rng, z))
    chance = expit(_shifted_to_mean(confounding * selection, share)).clip(share / 10, 0.95)
    treated = rng.random(len(z)) < chance

    # Half of the time, the effect follows other covariates than the baseline's.
    modifiers = z[:, rng.permutation(z.shape[1])] if rng.random() < 0.5 else z
    variation = 0 if effect_kind == "absent" else SHAPES[effect_kind](rng, modifiers)
    shift = rng.uniform(-1, 1) + _log_uniform(rng, 0.2, 1.5) * variation
    scores = _log_uniform(rng, 0.5, 3) * baseline[:, None] + np.outer(shift + 0 * baseline, [0, 1])
    means, y = _outcomes(rng, outcome_kind, scores, treated, z, rows)

    test = np.arange(len(z)) >= rows
    kinds = {
        "effect": effect_kind,
        "outcome": outcome_kind,
        "rows": "under 700" if rows < 700 else "700 to 4,000" if rows <= 4000 else "over 4,000",
        "columns": "up to 30" if table.shape[1] <= 30 else "over 30",
        "covariates": "real" if real else "simulated",
        "confounding": "none" if confounding == 0 else "weak" if confounding < 1 else "strong",
        "treated": "under 15%" if share < 0.15 else "15% or more",
    }
    return Problem(Split.holding_out(test, table, y, treated, effect=means[:, 1] - means[:, 0]), kinds)


def _outcomes(
    rng: Rng, kind: str, scores: np.ndarray, treated: np.ndarray, z: np.ndarray, rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Both arms' expected outcomes, and a draw of the observed one."""
    count, own = len(scores), (np.arange(len(scores)), treated.astype(int))
    if kind in ("binary", "rare", "mostly zero"):
        rate = {"binary": rng.uniform(0.2, 0.5), "rare": rng.uniform(0.01, 0.05), "mostly zero": 0.15}[kind]
        risks = expit(_shifted_to_mean(0.7 * scores, max(rate, MIN_EVENTS / rows)))
        events = (rng.random(count) < risks[own]).astype(float)
        if kind != "mostly zero":
            return risks, events
        amount = np.exp(0.3 * z[:, rng.integers(z.shape[1])].clip(-3, 3))
        return risks * amount[:, None], events * amount * rng.lognormal(-(0.8**2) / 2, 0.8, count)
    noise = rng.standard_t(3, count) / np.sqrt(3) if kind == "heavy-tailed" else rng.standard_normal(count)
    if kind == "uneven":
        scale = np.exp(rng.uniform(0.4, 0.9) * z[:, rng.integers(min(z.shape[1], 8))].clip(-2.5, 2.5))
        noise *= scale / np.sqrt(np.mean(scale**2))
    return scores, scores[own] + noise


def _smooth(rng: Rng, z: np.ndarray) -> np.ndarray:
    """A draw from a Gaussian process on one to four covariates."""
    used = z[:, : rng.integers(1, 5)].clip(-3, 3)
    frequencies = rng.standard_normal((used.shape[1], 30)) * rng.uniform(0.4, 1.2) / np.sqrt(used.shape[1])
    return _unit(np.cos(used @ frequencies + rng.uniform(0, 2 * np.pi, 30)) @ rng.standard_normal(30))


def _stepped(rng: Rng, z: np.ndarray) -> np.ndarray:
    """One to four rules, each of up to three thresholds."""
    total = np.zeros(len(z))
    for _ in range(rng.integers(1, 5)):
        rule = np.ones(len(z), bool)
        for column in rng.choice(min(z.shape[1], 6), rng.choice([1, 1, 2, 2, 3]), replace=False):
            values = rng.choice([-1, 1]) * z[:, column]
            cut = np.quantile(values, rng.uniform(0.2, 0.7))
            rule &= values > cut if (values > cut).any() else values >= cut
        total += rng.choice([-1, 1]) * rng.uniform(0.5, 1) * rule
    return _unit(total)


def _sparse(rng: Rng, z: np.ndarray) -> np.ndarray:
    """A sum of one to three simple terms."""
    total = np.zeros(len(z))
    for _ in range(rng.integers(1, 4)):
        a, b = z[:, rng.choice(min(z.shape[1], 6), 2, replace=False)].clip(-3, 3).T
        terms = (a, a, a**2, np.abs(a), np.maximum(a, 0), np.sin(2 * a), np.exp(a / 2), a * b, a * (b > 0))
        total += rng.choice([-1, 1]) * rng.uniform(0.4, 1) * _unit(terms[rng.integers(len(terms))])
    return _unit(total)


def _dense(rng: Rng, z: np.ndarray) -> np.ndarray:
    """A curve of an index of up to 30 covariates."""
    used = z[:, :30].clip(-3, 3)
    index = _unit(used @ (rng.standard_normal(used.shape[1]) / np.arange(1, used.shape[1] + 1) ** 0.3))
    curves = (index, index, np.tanh(index), np.logaddexp(0, 2 * index), np.exp(index.clip(max=3) / 2))
    return _unit(curves[rng.integers(len(curves))])


SHAPES: dict[str, Callable[[Rng, np.ndarray], np.ndarray]] = {
    "smooth": _smooth,
    "stepped": _stepped,
    "sparse": _sparse,
    "dense": _dense,
}


def _simulated_table(rng: Rng, rows: int) -> pd.DataFrame:
    """Correlated covariates: normal, uniform, skewed, binary and categorical, some with gaps."""
    shape, shared = (rows + TEST_ROWS, _from_quantiles(rng, COLUMNS)), rng.choice([0, 0.2, 0.5])
    latent = np.sqrt(1 - shared) * rng.standard_normal(shape) + np.sqrt(shared) * rng.normal(
        size=(shape[0], 1)
    )
    mixed, gaps = rng.random() < 0.6, rng.random() < 0.25
    table = {}
    for number, values in enumerate(latent.T):
        forms = (
            values,
            expit(1.7 * values),
            np.exp(0.7 * values),
            (values > rng.uniform(-1, 1)).astype(float),
            np.array(list("abcd"))[np.digitize(values, [-0.8, 0, 0.7])],
        )
        column = pd.Series(forms[rng.choice(5, p=[0.35, 0.15, 0.15, 0.25, 0.1]) if mixed else 0])
        table[f"x{number}"] = column.mask(rng.random(shape[0]) < 0.1 * (gaps and rng.random() < 0.3))
    return pd.DataFrame(table)


def _real_table(rng: Rng, rows: int) -> pd.DataFrame:
    table = _read(rng.choice(list(REAL_COVARIATES)))
    return table.iloc[rng.permutation(len(table))[: rows + min(TEST_ROWS, rows // 4)]].reset_index(drop=True)


@cache
def _read(file: str) -> pd.DataFrame:
    names = REAL_COVARIATES[file]
    return pd.read_csv(data_folder() / file, usecols=names and names.split(","))


def _numeric(rng: Rng, table: pd.DataFrame) -> np.ndarray:
    """What the truth reads: a random number for each category, and the mean in a gap."""
    columns = []
    for _, values in table.items():
        if not pd.api.types.is_numeric_dtype(values):
            codes = values.factorize()[0]
            values = pd.Series(rng.standard_normal(codes.max() + 2)[codes])
        columns.append(_unit(values.fillna(values.mean()).to_numpy(float)).clip(-5, 5))
    return np.column_stack(columns)


def _unit(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / max(values.std(), 1e-9)


def _shifted_to_mean(log_odds: np.ndarray, mean: float) -> np.ndarray:
    return log_odds + brentq(lambda shift: expit(log_odds + shift).mean() - mean, -40, 40)


def _log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _from_quantiles(rng: Rng, quantiles: dict[float, int]) -> int:
    return round(np.exp(np.interp(rng.random(), list(quantiles), np.log(list(quantiles.values())))))
