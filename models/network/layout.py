"""Where each parameter sits in a member's flat vector. Both trainers read this one layout."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..settings import Settings

PAD = 16  # rows of a block are padded with zeros to whole SIMD vectors
NORM_EPSILON = 1e-3


def padded(length: int) -> int:
    return -(-length // PAD) * PAD


@dataclass(frozen=True)
class Block:
    """A matrix inside the flat vector."""

    start: int
    rows: int
    columns: int

    @property
    def stop(self) -> int:
        return self.start + self.rows * padded(self.columns)

    def of(self, flat: Any) -> Any:
        """A view into an array or tensor of shape (..., size)."""
        shape = (*flat.shape[:-1], self.rows, padded(self.columns))
        return flat[..., self.start : self.stop].reshape(shape)[..., : self.columns]


class Layout:
    """Linear map `k` is hidden layer `k`; the last holds the heads: each arm's outcome and, if on, the
    log-odds of being in each arm but the control.

    `scale{k}` and `shift{k}` normalise the inputs of map `k`, so the first map has none.
    `feed` holds each outcome head's weight on the predicted propensities, and `linear` its linear term.
    """

    def __init__(self, settings: Settings, features: int, arms: int) -> None:
        self.settings, self.arms, self.depth = settings, arms, settings.layers
        self.skip = settings.skip and self.depth > 0
        self.inputs = [features] + [settings.width] * self.depth
        self.inputs[-1] += settings.width * self.skip
        self.outputs = [settings.width] * self.depth + [arms + (arms - 1) * settings.propensity]
        self.blocks: dict[str, Block] = {}
        self.size = 0
        for k, (inputs, outputs) in enumerate(zip(self.inputs, self.outputs, strict=True)):
            self._add(f"weight{k}", outputs, inputs)
            self._add(f"bias{k}", 1, outputs)
            if k:
                self._add(f"scale{k}", 1, inputs)
                self._add(f"shift{k}", 1, inputs)
        self._add("feed", arms, arms - 1)
        if settings.linear:
            self._add("linear", arms, features)

    def _add(self, name: str, rows: int, columns: int) -> None:
        self.blocks[name] = Block(self.size, rows, columns)
        self.size = self.blocks[name].stop

    def views(self, flat: Any) -> dict[str, Any]:
        return {name: block.of(flat) for name, block in self.blocks.items()}

    def weight_mask(self) -> np.ndarray:
        """1 at the weights, which L2 covers; 0 at biases and normalisation."""
        mask = np.zeros(self.size, np.float32)
        for name, view in self.views(mask).items():
            view[:] = name.startswith(("weight", "feed", "linear"))
        return mask

    def initial(self, rng: np.random.Generator, skew: float) -> np.ndarray:
        """Glorot-uniform weights, unit normalisation scales and zeros elsewhere."""
        flat = np.zeros(self.size, np.float32)
        for name, block in self.blocks.items():
            if name.startswith("weight"):
                limit = math.sqrt(6 / (block.rows + block.columns))
                block.of(flat)[:] = rng.uniform(-limit, limit, (block.rows, block.columns))
            elif name.startswith("scale"):
                block.of(flat)[:] = 1
        if self.skip:
            self._bend_first_unit(self.views(flat), skew)
        return flat

    def _bend_first_unit(self, views: dict[str, np.ndarray], skew: float) -> None:
        """Start one unit in the activation's exponential tail, curving the way that the outcome is skewed.

        Near zero it would only repeat the skip, and training seldom turns a curve that starts the wrong way.
        """
        views["weight0"][0] *= 0.3
        views["bias0"][0, 0] = -2
        heads = views[f"weight{self.depth}"]
        units = [0, self.outputs[0]]
        heads[: self.arms, units] = np.copysign(heads[: self.arms, units], skew)
