"""A progress bar on a terminal, and an occasional line anywhere else."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from .status import Status, duration, read_status
from .storage.record import StudyRecord
from .workers.worker import OnProgress

_READ_SECONDS = 0.5
_LOG_SECONDS = 15.0


@contextmanager
def show_progress(
    studies: Sequence[StudyRecord], timeout: float | None, enabled: bool = True
) -> Iterator[OnProgress | None]:
    """Yield the `on_progress` for `run_studies`."""
    if not enabled:
        yield None
        return
    console = Console(stderr=True)
    name, detail = (
        TextColumn("{task.description}", markup=False),
        TextColumn("{task.fields[detail]}", markup=False),
    )
    columns = name, BarColumn(12), TaskProgressColumn(), detail
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        yield _Display(bar, studies, timeout).update


class _Display:
    def __init__(self, bar: Progress, studies: Sequence[StudyRecord], timeout: float | None) -> None:
        self._bar = bar
        self._task = bar.add_task("Starting", total=len(studies), detail="")
        self._count = len(studies)
        self._timeout = timeout
        self._started = self._logged = time.monotonic()
        self._read = 0.0
        self._unread: dict[str, StudyRecord] = {}  # served since the last read
        self._fractions = {
            study.id: status.fraction() for study, status in zip(studies, read_status(studies), strict=True)
        }
        self._done_at_start = sum(self._fractions.values())
        self._first_progress: tuple[float, float] | None = None  # the share done, and when

    def update(self, study: StudyRecord, trial_fraction: float) -> None:
        now = time.monotonic()
        self._unread[study.id] = study
        if now - self._read < _READ_SECONDS:
            return
        self._read = now
        *statuses, status = read_status([*self._unread.values(), study])
        self._fractions.update(zip(self._unread, map(Status.fraction, statuses), strict=True))
        self._unread = {study.id: study}
        self._fractions[study.id] = status.fraction(trial_fraction)
        done = sum(self._fractions.values())
        detail = ", ".join([*_describe(status), *self._time_left(done, now - self._started)])
        self._bar.update(self._task, description=study.name, completed=done, detail=detail)
        if self._bar.disable and now - self._logged > _LOG_SECONDS:
            self._logged = now
            print(f"{study.name}: {detail}", file=sys.stderr, flush=True)

    def _time_left(self, done: float, elapsed: float) -> list[str]:
        if done <= self._done_at_start:
            return []
        # The pace is counted from here, so that loading and compiling are no part of it.
        first_done, first_elapsed = self._first_progress = self._first_progress or (done, elapsed)
        if done <= first_done:
            return []
        left = (elapsed - first_elapsed) * (self._count - done) / (done - first_done)
        if self._timeout is not None:
            left = min(left, max(self._timeout - elapsed, 0))
        return [f"{duration(left)} left"]


def _describe(status: Status) -> list[str]:
    done, best = len(status.done), status.best
    parts = [f"{done} done" if status.planned is None else f"{done}/{status.planned} trials"]
    return parts if best is None else [*parts, f"best {status.metric_label} {best.value:.4f}"]
