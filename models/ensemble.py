"""Trained members, and their predictions on encoded rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from .combine import Prediction, combine
from .crew import Crew
from .network import Network
from .scaling import Scaler
from .tempering import Tempering

Result = TypeVar("Result")

_UNIT_ROWS_PER_BLOCK = 4096  # keeps a hundred members' activations in the cache


def map_row_blocks(
    function: Callable[[slice], Result], rows: int, network: Network, crew: Crew
) -> list[Result]:
    size = int(np.clip(_UNIT_ROWS_PER_BLOCK // max(network.layout.outputs), 64, 1024))
    blocks = [slice(start, start + size) for start in range(0, max(rows, 1), size)]
    return crew.map(torch.no_grad()(function), blocks)


@dataclass(frozen=True)
class Ensemble:
    network: Network
    scaler: Scaler
    loose: Network | None = None  # members under `settings.loosened`, which only widen the intervals
    tempering: Tempering | None = None

    def __len__(self) -> int:
        return len(self.network.flat)

    def predict(self, x: np.ndarray, n_jobs: int | None = -1) -> Prediction:
        def predict_block(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            means, variances, _ = combine(self.block_outcomes(x[rows]))
            variance, free = variances[:, 2], means
            if self.loose is not None:
                free, loose_variances, _ = combine(self.block_outcomes(x[rows], self.loose))
                variance = np.maximum(variance, loose_variances[:, 2])
            outcomes = self.in_outcome_units(means)
            if self.tempering is not None:
                outcomes = self.tempering.apply(outcomes, self.network.binary)
            shrinkage = np.diff(self.in_outcome_units(free) - outcomes)[:, 0]
            return outcomes, np.hypot(np.sqrt(variance) * self.scaler.outcome[1], shrinkage)

        with Crew(n_jobs) as crew:
            blocks = map_row_blocks(predict_block, len(x), self.network, crew)
        return Prediction(*(np.concatenate(parts) for parts in zip(*blocks, strict=True)))

    def member_outcomes(self, x: np.ndarray, n_jobs: int | None = -1) -> np.ndarray:
        """Each member's two outcomes, (members, rows, 2)."""
        with Crew(n_jobs) as crew:
            blocks = map_row_blocks(lambda rows: self.block_outcomes(x[rows]), len(x), self.network, crew)
        return self.in_outcome_units(np.concatenate(blocks).transpose(2, 0, 1).astype(float))

    def block_outcomes(self, x: np.ndarray, network: Network | None = None) -> np.ndarray:
        """(rows, 2, members) on the training scale."""
        features = torch.from_numpy(self.scaler.features(np.asarray(x, np.float32))).T
        return (self.network if network is None else network)(features).permute(2, 1, 0).contiguous().numpy()

    def in_outcome_units(self, outcomes: np.ndarray) -> np.ndarray:
        centre, unit = self.scaler.outcome
        return centre + unit * outcomes


def join(ensembles: Sequence[Ensemble]) -> Ensemble:
    """One ensemble of the members of several that were trained with the same settings and data."""
    networks = [ensemble.network for ensemble in ensembles]
    first = networks[0]
    flat = torch.cat([network.flat for network in networks])
    joined = Network(first.settings, first.layout.inputs[0], first.binary, flat)
    for layer in zip(*(network.moments for network in networks), strict=True):
        means, variances = zip(*layer, strict=True)
        joined.moments.append((torch.cat(means), torch.cat(variances)))
    return Ensemble(joined, ensembles[0].scaler)
