"""A search's `random_state`: an estimator's, or "auto" for the seed in its config."""

from typing import Literal

from ..models.conventions import RandomState, seed_from
from .strategy.spec import Spec

Seed = RandomState | Literal["auto"]


def seeded(spec: Spec, random_state: Seed) -> Spec:
    return spec if random_state == "auto" else spec.overridden(seed=seed_from(random_state))
