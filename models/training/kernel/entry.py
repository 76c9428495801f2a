"""Compiling the kernel once, and keeping it on disk."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event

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


class _Announcer(event.Listener):
    """numba reports a compilation only when its cache has missed."""

    announced = False

    def on_start(self, _: Any) -> None:
        if not self.announced:
            self.announced = True
            logging.getLogger(__name__).warning("Compiling the training kernel for this machine (once).")

    def on_end(self, _: Any) -> None:
        pass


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

    kernel = numba.njit(nogil=True, error_model="numpy")(steps)
    try:
        kernel.enable_caching()
    except RuntimeError:
        logging.getLogger(__name__).warning(
            "No folder can hold the compiled kernel; set NUMBA_CACHE_DIR to one."
        )
    with event.install_listener("numba:compile", _Announcer()):
        kernel.compile(_SIGNATURE)
    kernel.disable_compile()
    return kernel
