"""One search over several arms, beside a search for each arm with the control, and grf."""

import argparse
import time

import numpy as np
from scipy.special import softmax

from starnet.data.prepare import prepare
from starnet.models.metrics import pehe
from starnet.search import STARNetSearch
from starnet.studies.paper.plan import markdown_table

from .peers import grf
from .problems import SHAPES, TEST_ROWS, UNTOUCHED

ROWS_PER_ARM, COLUMNS = 400, 10


def measure(arms: int, seed: int) -> np.ndarray:
    """The joint search's PEHE, the pairs' and grf's; then the first two's CPU seconds."""
    rng, rows = np.random.default_rng([UNTOUCHED, seed]), arms * ROWS_PER_ARM
    x = rng.standard_normal((rows + TEST_ROWS, COLUMNS))

    def shape() -> np.ndarray:
        return SHAPES[rng.choice(list(SHAPES))](rng, x[:, rng.permutation(COLUMNS)])

    # The treatments have a level each, a shape in common, and for half of them a shape of their own.
    baseline, common = shape() + shape(), rng.uniform(0, 0.7) * shape()
    own = [rng.uniform(-1, 1) + rng.choice([0, 0.5]) * shape() for _ in range(arms - 1)]
    effects = np.column_stack([0 * common, *(common + part for part in own)])
    chances = softmax(np.outer(baseline, rng.uniform(-0.4, 0.4, arms)), axis=1)
    arm = (chances.cumsum(axis=1) < rng.random((len(x), 1))).sum(axis=1)[:rows]
    y = baseline[:rows] + effects[np.arange(rows), arm] + rng.standard_normal(rows)
    x, test_x, truth = x[:rows], x[rows:], effects[rows:, 1:]

    def effects_of(used: np.ndarray) -> np.ndarray:
        return STARNetSearch().fit(x[used], y[used], treatment=arm[used], control=0).predict(test_x)

    started = time.process_time()
    joint, between = effects_of(arm >= 0), time.process_time()
    pairs = np.column_stack([effects_of(np.isin(arm, [0, one])) for one in range(1, arms)])
    seconds = between - started, time.process_time() - between
    forest = grf(prepare(x, y, arm, control=0, test=(test_x, {"effect": truth}))).effect.reshape(truth.shape)
    return np.array([*(pehe(found, truth) for found in (joint, pairs, forest)), *seconds])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="for each number of arms")
    runs = parser.parse_args().runs
    STARNetSearch(n_trials=3, steps=10).fit_dataset(
        prepare(np.eye(40)[:, :9], np.arange(40), np.arange(40) % 2)
    )  # compile
    logs = {arms: np.log([measure(arms, 100 * arms + run) for run in range(runs)]) for arms in (3, 5, 8)}
    rows = []
    for label, part in (logs | {"all": np.concatenate(list(logs.values()))}).items():
        joint, pairs, forest, joint_seconds, pair_seconds = np.exp(part.mean(axis=0))
        rows.append(
            [
                str(label),
                *(f"{ratio:.2f}" for ratio in (pairs / joint, forest / joint, joint_seconds / pair_seconds)),
            ]
        )
    print(
        markdown_table(
            ["arms", "pairs' PEHE over the joint", "grf's over the joint", "joint CPU time over the pairs'"],
            rows,
        )
    )


if __name__ == "__main__":
    main()
