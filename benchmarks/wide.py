"""Time, peak memory and accuracy of a bag of 1 x 64 networks on `news-sim`: wide, sparse and simulated."""

import argparse
import resource
import time

import numpy as np

from starnet.data.sources.registry import SOURCES
from starnet.models import BaggedSTARNet
from starnet.models.metrics import pehe
from starnet.studies.paper.plan import markdown_table

from .processes import peak_gigabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=10)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()

    split = SOURCES["news-sim"].read(1)
    bag = BaggedSTARNet(layers=1, width=64, n_members=args.members, steps=args.steps, n_jobs=args.jobs)
    started = time.perf_counter()
    bag.fit(split.x, split.y, treatment=split.treated)
    seconds = time.perf_counter() - started
    truth = split.truth["effect"]
    errors = pehe(bag.effect(split.test_x), truth), pehe(np.full_like(truth, truth.mean()), truth)
    peak = peak_gigabytes(resource.getrusage(resource.RUSAGE_SELF))
    header = ["seconds", "peak GB", "test PEHE", "PEHE of the best constant effect"]
    print(markdown_table(header, [[f"{seconds:.0f}", *(f"{value:.2f}" for value in (peak, *errors))]]))


if __name__ == "__main__":
    main()
