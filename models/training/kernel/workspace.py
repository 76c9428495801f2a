"""One thread's buffers, in which the kernel trains one member after another."""

from typing import Any

import numpy as np

from ...network.layout import PAD, padded
from ..batches import Batches
from ..problem import LABELS, Problem, aligned_zeros
from .activations import ELU, TANH
from .entry import compiled_steps
from .layers import NORM_ROWS
from .loop import DECAY, GRADIENT, PARAMETERS, STATE_ROWS
from .records import LAYER, NET


class Workspace:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._buffers: list[np.ndarray] = []  # the records hold bare addresses, so these must be kept alive
        layout, features = problem.layout, problem.layout.inputs[0]
        examples = padded(min(layout.arms * problem.rows_per_arm, len(problem.table)))
        self._stride = examples | PAD  # an odd number of cache lines spreads rows over the cache's sets
        self._chosen = np.zeros(examples, np.int32)
        self._weights = self._batch_rows(1)
        self._state = aligned_zeros(STATE_ROWS, layout.size | PAD)[:, : layout.size]
        self._state[DECAY] = problem.decay
        self._views = layout.views(self._state[PARAMETERS])
        self._views |= {f"d_{name}": view for name, view in layout.views(self._state[GRADIENT]).items()}

        batch = self._batch_rows(problem.table.shape[1])
        self._layers = self._wire_layers(batch)
        self._net = np.zeros(1, NET)
        self._fill(
            self._net[0],
            table=problem.table,
            table_columns=features + LABELS,
            labels=batch[features:],
            weights=self._weights,
            state=self._state,
            feed=self._views["feed"],
            d_feed=self._views["d_feed"],
            size=layout.size,
            activation={"tanh": TANH, "elu": ELU}[problem.settings.activation],
            binary=problem.binary,
            skip=layout.skip,
            beta2=problem.recipe.beta2,
            arms=layout.arms,
            depth=layout.depth,
            **problem.penalties._asdict(),
        )

    def train(self, state: np.ndarray, batches: Batches, start: int, stop: int) -> None:
        """Advance a member's `state` (parameters and Adam's two moments) from step `start` to `stop`."""
        self._state[:GRADIENT] = state
        self._weights[:] = self._chosen[:] = 0
        self._weights[0, : len(batches.weights)] = batches.weights
        rates = self._problem.rates
        compiled_steps()(
            self._net, self._layers, batches.order, batches.windows, self._chosen, rates, start, stop
        )
        state[:] = self._state[:GRADIENT]

    def _batch_rows(self, rows: int) -> np.ndarray:
        return aligned_zeros(rows, self._stride)

    def _fill(self, record: np.void, **fields: Any) -> None:
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                self._buffers.append(value)
                value = (value.ctypes.data, value.strides[0] // value.itemsize)
            record[name] = value

    def _wire_layers(self, batch: np.ndarray) -> np.ndarray:
        layout, width = self._problem.layout, self._problem.settings.width
        inputs = [batch] + [self._batch_rows(rows) for rows in layout.inputs[1:]]
        # Activation happens in place, unless the heads need the first pre-activations as well.
        outputs = [*inputs[1:], self._batch_rows(layout.outputs[-1])]
        if layout.skip:
            outputs[0] = inputs[-1][width:]
        d_outputs = [self._batch_rows(rows) for rows in (*layout.inputs[1:], layout.outputs[-1])]

        layers = np.zeros(
            layout.depth + 2, LAYER
        )  # the last is the linear term, with no outputs if it is off
        for k, layer in enumerate(layers[:-1]):
            names = ("weight", "bias", "scale", "shift") if k else ("weight", "bias")
            own = {name: self._views[f"{name}{k}"] for base in names for name in (base, f"d_{base}")}
            self._fill(layer, **own, input=inputs[k], output=outputs[k], d_output=d_outputs[k])
            self._fill(layer, inputs=layout.inputs[k], outputs=layout.outputs[k])
            if k == 0:
                self._fill(layer, folded_weight=own["weight"], folded_bias=own["bias"])
                continue
            columns = padded(layout.inputs[k])
            self._fill(
                layer,
                activated=width,
                source=outputs[k - 1],
                d_source_bias=self._views[f"d_bias{k - 1}"],
                d_input=d_outputs[k - 1],
                norm=aligned_zeros(NORM_ROWS, columns),
                folded_weight=aligned_zeros(layout.outputs[k], columns),
                folded_bias=aligned_zeros(1, layout.outputs[k]),
            )
        if self._problem.settings.linear:
            weight, d_weight = self._views["linear"], self._views["d_linear"]
            self._fill(
                layers[-1], weight=weight, folded_weight=weight, d_weight=d_weight, outputs=layout.arms
            )
            self._fill(
                layers[-1],
                folded_bias=aligned_zeros(1, layout.arms),
                inputs=layout.inputs[0],
            )
            self._fill(layers[-1], input=batch, output=self._batch_rows(layout.arms), d_output=d_outputs[-1])
        return layers
