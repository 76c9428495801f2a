"""The CUDA trainer beside the CPU's, with 100 members on IHDP 8: `python -m benchmarks.gpu`."""

import time

from starnet.data.sources.registry import load_source
from starnet.models import BaggedSTARNet
from starnet.studies.paper.plan import markdown_table

CASES = {
    "1 × 2": {"width": 2},
    "3 × 8": {"layers": 3, "width": 8},
    "2 × 16, propensity": {"layers": 2, "width": 16, "propensity": True},
    "3 × 64, propensity": {"layers": 3, "width": 64, "propensity": True},
}
STOPS = (100, 200, 2200)  # the first two stretches give the cost of starting one


def measure(settings: dict, device: str, steps: int) -> tuple[float, float]:
    """Microseconds a step, and the score at the last stop. A long schedule is compiled."""
    model = BaggedSTARNet(**settings, recipe="paper", steps=steps, device=device, random_state=0)
    fits = [(time.perf_counter(), fit) for fit in model.bagging(load_source("ihdp", 8), ()).snapshots(STOPS)]
    (first, _), (second, _), (last, fit) = fits
    extra_steps = STOPS[2] - 2 * STOPS[1] + STOPS[0]
    return 1e6 * (last - 2 * second + first) / extra_steps, fit.oob_score


def main() -> None:
    rows = []
    for name, settings in CASES.items():
        runs = (("cuda", STOPS[-1]), ("cuda", 20_000), ("cpu", STOPS[-1]))
        (plain, _), (compiled, score), (_, on_cpu) = (measure(settings, *run) for run in runs)
        rows.append([name, f"{plain:,.0f}", f"{compiled:,.0f}", f"{score:.5f}", f"{on_cpu:.5f}"])
    print(markdown_table(["network", "not compiled", "compiled", "OOB R²", "the CPU's"], rows))


if __name__ == "__main__":
    main()
