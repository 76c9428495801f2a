"""How often 95% intervals hold the truth in trials with small arms and few events.

python -m benchmarks.few_events [--runs 1000]

The outcome models are left out, as they have nothing to learn here. Trials with no event at all are refused
as input, and are not counted.
"""

import argparse
from dataclasses import replace
from itertools import product

import numpy as np

from starnet.data.dataset import two_arm_chances
from starnet.data.prepare import prepare
from starnet.models.inference.aipw import aipw
from starnet.models.inference.evidence import Evidence
from starnet.models.nuisance.propensity import Propensity
from starnet.studies.paper.plan import markdown_table

ARMS = [(20, 20), (20, 2000), (100, 100), (100, 1900), (1000, 1000)]  # treated, control
RISKS = [0.005, 0.02, 0.05, 0.2]  # of the control
RATIOS = [1, 3]
SIZES = {"binary": 0.0, "mostly zero": 0.8}  # the spread of the logarithm of an event's size


def coverage(arms: tuple[int, int], risk: float, ratio: float, spread: float, runs: int) -> np.ndarray:
    """Of the difference and of the ratio."""
    rng, treated = np.random.default_rng([*arms, round(1000 * risk * ratio)]), np.repeat([True, False], arms)
    rows, held = len(treated), []
    trial = prepare(rng.normal(size=(rows, 1)), rng.normal(size=rows), treated)
    chances, outcomes = two_arm_chances(np.full(rows, treated.mean())), np.zeros((rows, 2))
    while len(held) < runs:
        y = (rng.random(rows) < risk * ratio**treated) * rng.lognormal(-(spread**2) / 2, spread, rows)
        if y.any():
            dataset = replace(trial, y=y)
            evidence = Evidence(dataset, dataset, outcomes, outcomes, Propensity(chances, "known"), chances)
            means, truths = aipw(evidence, "ATE", (1, 0)), {"difference": risk * (ratio - 1), "ratio": ratio}
            found = [(means.contrast(scale, 0.95), truth) for scale, truth in truths.items()]
            held.append([interval.low <= truth <= interval.high for interval, truth in found])
    return np.mean(held, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    runs, rows = parser.parse_args().runs, []
    for (name, spread), arms in product(SIZES.items(), ARMS):
        cells = np.array(
            [coverage(arms, risk, ratio, spread, runs) for risk, ratio in product(RISKS, RATIOS)]
        )
        spans = (f"{column.min():.1%} to {column.max():.1%}" for column in cells.T)
        rows.append([name, "{:,} and {:,}".format(*arms), *spans])
    print(markdown_table(["outcome", "treated and control rows", "difference", "ratio"], rows))


if __name__ == "__main__":
    main()
