"""Networks that were trained alike, with the scaling that they were trained under."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import torch

from ..settings import Settings
from ..threads import ThreadPool
from .layout import Layout
from .module import Network
from .scaling import Scaler

Result = TypeVar("Result")

_UNIT_ROWS_PER_BLOCK = 4096  # keeps a hundred members' activations in the cache
_SCALER_ARRAYS = ("low", "high", "centre", "unit", "outcome", "step_columns", "step_thresholds")


@dataclass(frozen=True)
class Members:
    network: Network
    scaler: Scaler

    def __len__(self) -> int:
        return len(self.network.flat)

    def first(self, count: int) -> Self:
        network = Network(self.network.layout, self.network.binary, self.network.flat[:count])
        network.moments += [(mean[:count], variance[:count]) for mean, variance in self.network.moments]
        return replace(self, network=network)

    def map_blocks(self, function: Callable[[slice], Result], rows: int, threads: ThreadPool) -> list[Result]:
        size = int(np.clip(_UNIT_ROWS_PER_BLOCK // max(self.network.layout.outputs), 64, 1024))
        blocks = [slice(start, start + size) for start in range(0, max(rows, 1), size)]
        return threads.map(torch.no_grad()(function), blocks)

    def outcomes(self, x: np.ndarray) -> np.ndarray:
        """(rows, arms, members) on the training scale, for a block of rows inside `map_blocks`."""
        features = torch.from_numpy(self.scaler.features(np.asarray(x, np.float32))).T
        return self.network(features).permute(2, 1, 0).contiguous().numpy()

    def in_outcome_units(self, outcomes: np.ndarray) -> np.ndarray:
        centre, unit = self.scaler.outcome
        return centre + unit * outcomes

    def describe(self) -> dict[str, Any]:
        """For the model file."""
        network = self.network
        return {
            "settings": asdict(network.settings),
            "binary": network.binary,
            "scaler": {name: getattr(self.scaler, name) for name in _SCALER_ARRAYS},
            "weights": network.layout.views(network.flat.numpy()),
            "moments": [np.stack(pair) for pair in network.moments],
        }

    @classmethod
    def from_description(cls, parts: dict[str, Any]) -> Self:
        scaler, weights = Scaler(**parts["scaler"]), parts["weights"]
        layout = Layout(Settings(**parts["settings"]), scaler.width, arms=weights["feed"].shape[1])
        flat = np.zeros((len(weights["feed"]), layout.size), np.float32)
        for name, view in layout.views(flat).items():
            view[:] = weights[name]
        network = Network(layout, parts["binary"], torch.from_numpy(flat))
        network.moments += [
            (torch.tensor(mean), torch.tensor(variance)) for mean, variance in parts["moments"]
        ]
        return cls(network, scaler)

    @classmethod
    def join(cls, groups: Sequence[Self]) -> Self:
        networks = [group.network for group in groups]
        joined = Network(networks[0].layout, networks[0].binary, torch.cat([one.flat for one in networks]))
        for layer in zip(*(network.moments for network in networks), strict=True):
            means, variances = zip(*layer, strict=True)
            joined.moments.append((torch.cat(means), torch.cat(variances)))
        return cls(joined, groups[0].scaler)
