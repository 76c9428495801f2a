"""Times the fused kernel beside PyTorch and JAX on one core: `python -m benchmarks.kernel`."""

import argparse
import itertools
import os
import statistics
import time
from collections.abc import Callable

# Before any library sizes its thread pool.
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import numpy as np
import torch

from benchmarks.kernel_peers import STEPS, jax_steps, plans_for, torch_steps
from starnet.data.prepare import prepare
from starnet.models.settings import Settings
from starnet.models.training.kernel.simd import LANES
from starnet.models.training.kernel.workspace import Workspace
from starnet.models.training.problem import Problem
from starnet.studies.paper.plan import markdown_table

CASES = {
    "1 x 1": {"width": 1},
    "1 x 2": {"width": 2},
    "1 x 8": {"width": 8},
    "2 x 16": {"layers": 2, "width": 16},
    "1 x 64": {"width": 64},
    "3 x 64": {"layers": 3, "width": 64},
    "2 x 16, elu": {"layers": 2, "width": 16, "activation": "elu"},
    "2 x 16, propensity": {"layers": 2, "width": 16, "propensity": True},
    "1 x 8, binary": {"width": 8, "binary": True},
    "2 x 13": {"layers": 2, "width": 13},
    "1 x 8, 5 features": {"width": 8, "features": 5},
    "1 x 8, 500 features": {"width": 8, "features": 500},
    "2 x 16, 100,000 rows": {"layers": 2, "width": 16, "rows": 100_000},
}
PEERS = ("PyTorch, one module each", "PyTorch, batched", "torch.compile", "JAX", "JAX, vmap")
GROUPS = (10, 100)  # batched peers get whichever suits them
KERNEL_MEMBERS, KERNEL_STEPS = 4, 250


def make_problem(rows: int = 672, features: int = 25, binary: bool = False, **settings) -> Problem:
    """By default, of IHDP's size and share treated."""
    rng = np.random.default_rng(0)
    x, treated = rng.normal(size=(rows, features)), rng.random(rows) < 0.19
    y = np.sin(x[:, 0]) + treated * x[:, 1] + rng.normal(size=rows)
    return Problem(Settings(**settings), prepare(x, y > 0 if binary else y, treated), seed=0)


def seconds(run: Callable[[], object]) -> float:
    """The best of three after a warm-up, or of two if they are long."""
    times = []
    while len(times) < 4 and (len(times) < 2 or times[-1] < 1):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def kernel_microseconds(problem: Problem) -> float:
    workspace, plans = Workspace(problem), plans_for(problem, KERNEL_MEMBERS)
    states = problem.initial_state(range(KERNEL_MEMBERS))

    def run() -> None:
        for state, plan in zip(states.copy(), plans, strict=True):
            workspace.train(state, plan, 0, KERNEL_STEPS)

    return 1e6 * seconds(run) / KERNEL_MEMBERS / KERNEL_STEPS


def peer_microseconds(problem: Problem) -> list[float]:
    def timed(steps: Callable, members: int, **options: bool) -> float:
        return 1e6 * seconds(steps(problem, members, **options)) / members / STEPS

    eager, group = min((timed(torch_steps, members), members) for members in GROUPS)
    vmapped = min(timed(jax_steps, members) for members in GROUPS)
    return [
        timed(torch_steps, 1),
        eager,
        timed(torch_steps, group, compiled=True),
        timed(jax_steps, 1),
        vmapped,
    ]


def sgemm_gflops() -> float:
    """The better of NumPy's and PyTorch's rates."""
    square = np.random.default_rng(0).random((2048, 2048), np.float32)
    tensor = torch.from_numpy(square)
    return 2 * 2048**3 / min(seconds(lambda: square @ square), seconds(lambda: tensor @ tensor)) / 1e9


def product_flops(problem: Problem) -> float:
    """The arithmetic of one member's matrix products in one step, and of nothing else."""
    layers, width, propensity = problem.settings.layers, problem.settings.width, problem.settings.propensity
    rows = statistics.mean(len(plan.weights) for plan in plans_for(problem, KERNEL_MEMBERS))
    # The first layer needs no gradient at its inputs, and a row reaches only its own outcome head.
    return 2 * rows * (2 * problem.x.shape[1] * width + 3 * width * ((layers - 1) * width + 1 + propensity))


def grid_gflops() -> tuple[float, float]:
    """The rate of matrix-product arithmetic over the paper's grid, and the mean microseconds a step."""
    flops, times = [], []
    for layers, power, activation, propensity in itertools.product(
        (1, 2, 3), range(1, 7), ("tanh", "elu"), (False, True)
    ):
        problem = make_problem(layers=layers, width=2**power, activation=activation, propensity=propensity)
        flops.append(product_flops(problem))
        times.append(kernel_microseconds(problem))
    return sum(flops) / sum(times) / 1e3, statistics.mean(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peers", action="store_true", help="time the kernel alone")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    args = parser.parse_args()
    peers = () if args.no_peers else PEERS
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    print(f"Microseconds per member per step; the kernel uses {LANES} lanes.\n")
    header = ["case", *peers, "kernel", *(["best peer / kernel"] if peers else []), "of sgemm's rate"]
    rows, ratios, peak = [], [], sgemm_gflops()
    for name in args.cases:
        problem = make_problem(**CASES[name])
        times = [*(peer_microseconds(problem) if peers else []), kernel_microseconds(problem)]
        if peers:
            ratios.append(min(times[:-1]) / times[-1])
        cells = [f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in times + ratios[-1:]]
        rows.append([name, *cells, f"{product_flops(problem) / times[-1] / 1e3 / peak:.0%}"])
    print(markdown_table(header, rows))
    if peers:
        print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.1f}")
    rate, step = grid_gflops()
    print(
        f"\nPaper's grid: {step:.1f} us a step, {rate:.0f} GFLOP/s, {rate / peak:.0%} of sgemm's {peak:.0f}."
    )


if __name__ == "__main__":
    main()
