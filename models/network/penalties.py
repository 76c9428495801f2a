"""The penalties beside L2, whose form both trainers share."""

from typing import NamedTuple

NORM_FLOOR = 1e-4  # rounds off the penalties' corner at zero
# These penalties are knee * log(1 + size / knee): the size itself near zero, but gentle on large weights.
L1_KNEE = 0.01
HEAD_KNEE = 0.3
DEEP_L1_SHARE = 0.5  # of `l1`, on the hidden layers after the first


class Penalties(NamedTuple):
    """Each is multiplied by the batch's root mean squared residual, so that one value suits any noise."""

    l1: float
    head: float
    slope: float
