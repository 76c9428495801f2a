"""Ending with a message when `ulimit -v` or `ulimit -d` leaves too little memory.

Native libraries do not raise `MemoryError` there: they fail to load, abort, or, as OpenBLAS does, retry for
ever while holding the interpreter's lock. So a capped command has a second process to watch it.
"""

import os
import select
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

_LEAST_ROOM = 40 * 2**20  # OpenBLAS asks for 32 MiB at a time
_STUCK_SECONDS = 10


class _Cap(NamedTuple):
    option: str  # of ulimit
    field: str  # what it limits, in /proc/PID/status
    size: int

    def __str__(self) -> str:
        return f"{self.size / 1e9:.2f} GB (ulimit {self.option})"

    def room(self, pid: int) -> int:
        _, found, rest = Path(f"/proc/{pid}/status").read_text().partition(f"{self.field}:")
        return self.size - 1024 * int(rest.split()[0]) if found else self.size


@contextmanager
def explaining_memory_cap() -> Iterator[None]:
    """Enter it before any thread starts, since it forks."""
    if not (caps := _caps()):
        yield
        return
    advice = (
        f"Memory is capped at {' and '.join(map(str, caps))}, which counts what libraries and threads only "
        "reserve. Raise the cap, or use fewer rows or --jobs."
    )
    command, (watching, watched) = os.getpid(), os.pipe()
    if os.fork() == 0:
        try:
            os.close(watched)
            _watch(command, watching, caps, advice)
        finally:
            os._exit(0)
    try:
        yield
    except SystemExit as ending:  # its own message may blame a library that did not load
        if ending.code == 1 and any(cap.room(command) < cap.size / 2 for cap in caps):
            print(advice, file=sys.stderr)
        raise
    except Exception as error:
        cause = str(error).strip().rpartition("\n")[2]
        sys.exit(f"starnet: Probably out of memory ({type(error).__name__}: {cause}). {advice}")
    finally:
        os.write(watched, b".")


def _caps() -> list[_Cap]:
    if sys.platform != "linux":
        return []
    import resource

    kinds = [("-v", "VmSize", resource.RLIMIT_AS), ("-d", "VmData", resource.RLIMIT_DATA)]
    caps = [_Cap(option, field, resource.getrlimit(kind)[0]) for option, field, kind in kinds]
    return [cap for cap in caps if cap.size != resource.RLIM_INFINITY]


def _watch(command: int, pipe: int, caps: list[_Cap], advice: str) -> None:
    """The command writes to the pipe if it ends in good order."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    seconds_full = 0
    while not select.select([pipe], [], [], 1)[0]:
        seconds_full = seconds_full + 1 if any(cap.room(command) < _LEAST_ROOM for cap in caps) else 0
        if seconds_full == _STUCK_SECONDS:
            print(f"starnet: Out of memory. {advice}", file=sys.stderr, flush=True)
            os.kill(command, signal.SIGKILL)
            return
    if not os.read(pipe, 1):
        print(f"starnet: Ended abruptly, probably out of memory. {advice}", file=sys.stderr, flush=True)
