"""Training members across threads, each in the fused kernel."""

import threading
from collections.abc import Callable

import numpy as np

from ..threads import ThreadPool
from .kernel.entry import compiled_steps
from .kernel.workspace import Workspace
from .problem import Problem

_WEIGHT_STEPS_PER_CALL = 3_000_000  # about a tenth of a second, after which the kernel can be stopped


def train_on_cpu(
    problem: Problem,
    state: np.ndarray,
    members: range,
    counts: np.ndarray,
    steps: range,
    threads: ThreadPool,
    done: Callable[[int], None],
) -> None:
    compiled_steps()  # here, where Ctrl-C reaches it
    chunk = max(_WEIGHT_STEPS_PER_CALL // problem.layout.size, 1)
    local = threading.local()

    def train(index: int) -> None:
        if not hasattr(local, "workspace"):
            local.workspace = Workspace(problem)
        batches = problem.batches(members[index], counts[index])
        for start in steps[::chunk]:
            if threads.stopping.is_set():
                return
            stop = min(start + chunk, steps.stop)
            local.workspace.train(state[index], batches, start, stop)
            done(stop - start)

    threads.map(train, range(len(members)))
