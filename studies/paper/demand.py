"""Simulated daily demand with a known price elasticity."""

from typing import NamedTuple

import numpy as np

ELASTICITY = -0.06
NOISE = 0.2
DAYS = 3 * 365


class Demand(NamedTuple):
    log_price: np.ndarray
    calendar: np.ndarray  # (days, features)
    log_demand: np.ndarray


def simulate_demand(rng: np.random.Generator) -> Demand:
    """Log demand is linear in log price and in the calendar's features; prices ignore the calendar."""
    day = np.arange(DAYS)
    season = 2 * np.pi * day / 365
    calendar = np.column_stack([day / 365, np.sin(season), np.cos(season), day % 7 == 4, day % 7 >= 5])
    log_price = rng.uniform(np.log(5), np.log(50), DAYS)
    expected = 5 + ELASTICITY * log_price + calendar @ [0.05, 0.15, 0.1, 0.1, 0.25]
    return Demand(log_price, calendar, expected + NOISE * rng.standard_normal(DAYS))
