"""Compiling a numba function once for a machine, and keeping it on disk."""

import logging
from typing import Any

from numba.core import event

logger = logging.getLogger(__name__)


class _Announcer(event.Listener):
    """numba reports a compilation only when its cache has missed."""

    def __init__(self, name: str) -> None:
        self._unannounced = [name]

    def on_start(self, _: Any) -> None:
        if self._unannounced:
            logger.warning(f"Compiling the {self._unannounced.pop()} for this machine (once).")

    def on_end(self, _: Any) -> None:
        pass


def compile_once(function: Any, signature: Any, name: str) -> Any:
    try:
        function.enable_caching()
    except RuntimeError:
        logger.warning(f"No folder can hold the compiled {name}; set NUMBA_CACHE_DIR to one.")
    with event.install_listener("numba:compile", _Announcer(name)):
        function.compile(signature)
    function.disable_compile()
    return function
