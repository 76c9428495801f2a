"""What every member of a bag trains on, in the form that both trainers read."""

import math

import numpy as np

from ...data.dataset import Dataset
from ..network.layout import PAD, Layout, padded
from ..network.penalties import Penalties
from ..network.scaling import Thresholds, fit_scaler
from ..sampling import sample_rows
from ..settings import Settings
from .batches import Batches, Stream, arm_weights, member_rng, plan_batches
from .recipe import RECIPES

LABELS = 3  # the table's columns after the features
MOMENT_ROWS_PER_ARM = 65_536  # enough to place a unit's mean within 0.004 of its spread


def aligned_zeros(rows: int, columns: int) -> np.ndarray:
    """A float32 matrix that starts on a cache line."""
    raw = np.zeros(rows * columns + PAD, np.float32)
    skipped = -(raw.ctypes.data // raw.itemsize) % PAD
    return raw[skipped : skipped + rows * columns].reshape(rows, columns)


class Problem:
    def __init__(
        self,
        settings: Settings,
        dataset: Dataset,
        seed: int,
        thresholds: Thresholds = (),
        precision: np.ndarray | float = 1.0,
    ) -> None:
        """A row's `precision` weights its loss. Unlike a sampling weight, it stiffens no penalty."""
        self.settings, self.seed, self.binary = settings, seed, dataset.schema.binary
        self.recipe = RECIPES[settings.recipe]
        self.rates = self.recipe.rates(settings.steps, settings.learning_rate)
        self.scaler = fit_scaler(dataset, self.recipe.robust_scaling, thresholds)
        rows, features = len(dataset.y), self.scaler.width
        self.layout = Layout(settings, features, dataset.n_arms)
        self.decay = 2 * settings.l2 * self.layout.weight_mask()  # times a parameter: the L2 term's gradient
        effective_rows = rows / np.mean(dataset.weights**2)  # Kish's count
        strengths = (settings.l1, settings.head_penalty, settings.slope_penalty)
        self.penalties = Penalties(*(strength / math.sqrt(effective_rows) for strength in strengths))
        self.arm, self.rows_per_arm = dataset.arm, settings.rows_per_arm(dataset.n_arms)
        self._arms = [np.flatnonzero(dataset.arm == arm) for arm in range(dataset.n_arms)]
        self._samples = [arm[sample_rows(len(arm), MOMENT_ROWS_PER_ARM)] for arm in self._arms]
        self.moment_rows = np.sort(np.concatenate(self._samples))

        # One row holds all that a batch needs of it: features, outcome, arm, weight.
        self.table = aligned_zeros(rows, padded(features + LABELS))
        self.x = self.scaler.features(dataset.x, out=self.table[:, :features])
        centre, unit = self.scaler.outcome
        self.table[:, features] = (dataset.y - centre) / unit
        self.table[:, features + 1] = dataset.arm
        self.table[:, features + 2] = dataset.weights * precision
        self._skew = float(np.mean(((dataset.y - dataset.y.mean()) / unit) ** 3))

    def initial_state(self, members: range) -> np.ndarray:
        """(members, 3, size): the parameters and Adam's two moments."""
        state = np.zeros((len(members), 3, self.layout.size), np.float32)
        state[:, 0] = [
            self.layout.initial(member_rng(self.seed, member, Stream.WEIGHTS), self._skew)
            for member in members
        ]
        return state

    def batches(self, member: int, counts: np.ndarray) -> Batches:
        rng = member_rng(self.seed, member, Stream.BATCHES)
        return plan_batches(counts, self._arms, self.rows_per_arm, self.recipe.arms_keep_share, rng)

    def moment_weights(self, counts: np.ndarray) -> np.ndarray:
        """The weight of one count in each arm, among `moment_rows`."""
        return arm_weights(counts, self._arms, self.rows_per_arm, self.recipe.arms_keep_share, self._samples)
