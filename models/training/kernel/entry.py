"""Compiling the kernel once, and keeping it on disk."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

from ...compiling import compile_once
from .loop import run_steps
from .records import LAYER, NET

_SIGNATURE = numba.void(
    numba.from_dtype(NET)[::1],
    numba.from_dtype(LAYER)[::1],
    numba.int32[::1],
    numba.int64[:, ::1],
    numba.int32[::1],
    numba.float32[::1],
    numba.int64,
    numba.int64,
)


@cache
def compiled_steps() -> Callable[..., None]:
    # numba watches only this file for changes, but keys its cache on closure variables too.
    folder = Path(__file__).parent
    shared = ("training/batches", "training/recipe", "network/layout", "network/penalties")
    sources = sorted(folder.glob("*.py")) + [folder.parents[1] / f"{name}.py" for name in shared]
    digest = int(hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12], 16)

    def steps(
        nets: Any, layers: Any, order: Any, windows: Any, chosen: Any, rates: Any, start: int, stop: int
    ) -> None:
        if digest >= 0:
            run_steps(nets, layers, order, windows, chosen, rates, start, stop)

    return compile_once(numba.njit(nogil=True, error_model="numpy")(steps), _SIGNATURE, "training kernel")
