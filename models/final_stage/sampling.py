"""Running the chains. Each burns in without one fold, for which it gives held-out draws, then sees all."""

from typing import NamedTuple

import numpy as np

from ..sampling import sample_rows
from ..threads import ThreadPool
from .basis import Basis, Draw
from .chain import Chain, Regression
from .posterior import Posterior
from .sweep import compiled_sweep

_BURN_IN_ROWS = 50_000
_MOST_ROW_SWEEPS = 5_000_000  # of one chain on all the rows; so many rows leave little doubt to sample


class Sweeps(NamedTuple):
    burn_in: int
    held_out: int
    settling: int = 0
    draws: int = 0


def row_blocks(chosen: np.ndarray) -> list[np.ndarray]:
    """The chosen rows' numbers, a few thousand at a time."""
    return np.array_split(np.flatnonzero(chosen), chosen.sum() // 4096 + 1)


def run_chains(
    basis: Basis, regression: Regression, folds: np.ndarray, sweeps: Sweeps, seed: int, threads: ThreadPool
) -> tuple[list[Posterior], list[Draw]]:
    """For each fold, a posterior that never saw it; and draws that saw every row."""
    compiled_sweep()  # here, where Ctrl-C reaches it
    share = min(_MOST_ROW_SWEEPS / len(folds) / max(sweeps.settling + sweeps.draws, 1), 1)

    def run(fold: int) -> tuple[list[Draw], list[Draw]]:
        def advance(count: float, networks: bool = True) -> list[Draw]:
            return [chain.step(networks) for _ in range(int(np.ceil(count))) if not threads.stopping.is_set()]

        others = np.flatnonzero(folds != fold)
        chain = Chain(basis, regression, np.random.default_rng([seed, fold]))
        chain.observe(others[sample_rows(len(others), _BURN_IN_ROWS)])
        # Half of the chains start without the networks, or terms that could replace them would never grow.
        advance(0.7 * sweeps.burn_in, networks=fold % 2 == 1)
        advance(0.3 * sweeps.burn_in)
        held_out = advance(sweeps.held_out)
        if sweeps.draws:
            chain.observe(slice(None))
        advance(share * sweeps.settling)
        return held_out, advance(share * sweeps.draws)

    held_out, draws = zip(*threads.map(run, range(folds.max() + 1)), strict=True)
    return [Posterior.of(basis, part) for part in held_out], [draw for part in draws for draw in part]
