"""Threads that share out members or rows while the caller's thread stays free to report and to be stopped."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Self, TypeVar

import joblib
import torch

from .conventions import checked_jobs

Item = TypeVar("Item")
Result = TypeVar("Result")

_TICK_SECONDS = 0.1


def _prepare_thread() -> None:
    torch.set_num_threads(1)  # threaded products round differently for each thread count
    torch.set_flush_denormal(True)  # weight decay makes denormals, which are very slow


class Progress:
    """Counts member-steps from any thread, and reports them from the caller's."""

    def __init__(self, total: int, report: Callable[[float], None] | None) -> None:
        self._total, self._report = total, report
        self._parts: list[int] = []
        self.add = self._parts.append

    def tick(self) -> None:
        if self._report:
            self._report(sum(self._parts) / self._total)


class ThreadPool:
    def __init__(self, n_jobs: int | None, tick: Callable[[], None] = lambda: None) -> None:
        threads = joblib.effective_n_jobs(checked_jobs(n_jobs))
        self.tick = tick
        self.stopping = threading.Event()
        self._torch_threads = torch.get_num_threads()
        self._pool = ThreadPoolExecutor(threads, initializer=_prepare_thread)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stopping.set()
        self._pool.shutdown(cancel_futures=True)
        torch.set_num_threads(self._torch_threads)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        futures = [self._pool.submit(function, item) for item in items]
        # Tasks start in order, so waiting for the last first wakes this thread least often.
        for future in reversed(futures):
            while not future.done():
                self.tick()
                wait([future], timeout=_TICK_SECONDS)
        self.tick()
        return [future.result() for future in futures]
