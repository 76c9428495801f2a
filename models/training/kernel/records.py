"""The records through which Python tells the kernel where its buffers are."""

import numpy as np

from .simd import MATRIX


def _record(matrices: str, whole_numbers: str, numbers: str = "") -> np.dtype:
    kinds = ((matrices, MATRIX), (whole_numbers, np.int64), (numbers, np.float64))
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)


# `d_x` is the gradient at `x`. The first `activated` inputs are the activation of `source`; any others
# arrive as they are. A layer with none activated reads the table and has no normalisation.
LAYER = _record(
    "weight bias scale shift d_weight d_bias d_scale d_shift folded_weight folded_bias norm "
    "source d_source_bias input output d_input d_output",
    "inputs outputs activated",
)
# `table` is row-major: features, outcome, arm, weight. `labels` are the batch's rows for those last three.
NET = _record(
    "table labels weights state feed d_feed",
    "table_columns size arms depth activation binary skip",
    "beta2 l1 head slope",
)
