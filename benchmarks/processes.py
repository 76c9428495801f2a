"""Timing a whole process, as its user would see it."""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

STARNET = [sys.executable, "-m", "starnet.cli"]


class Usage(NamedTuple):
    seconds: float
    gigabytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.{0 if self.seconds >= 10 else 1}f} s, {self.gigabytes:.2f} GB"


def peak_gigabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def measure(command: list[str], folder: Path | None = None, storage: str = "sqlite:///starnet.db") -> Usage:
    """A child's peak memory starts from its parent's, so the caller must hold no large data."""
    started = time.perf_counter()
    environment = os.environ | {"STARNET_STORAGE": storage}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed.")
    return Usage(time.perf_counter() - started, peak_gigabytes(usage), output)
