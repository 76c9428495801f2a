"""The kernel in fresh processes: other instruction sets, and its cache on disk."""

import os
import platform
import subprocess
import sys

import pytest

AGREES_WITH_PYTORCH = """
import numpy as np
from starnet.models import BaggedSTARNet
from starnet.models.training.kernel.simd import LANES
rng = np.random.default_rng(0)
x, t = rng.normal(size=(1500, 21)), rng.random(1500) < 0.3
y = x[:, 0] + t * x[:, 20] + rng.normal(size=1500)
options = dict(layers=2, width=15, propensity=True, skip=True, linear=True, n_members=3, steps=15)
kernel, oracle = (BaggedSTARNet(**options, device=d).fit(x, y, treatment=t) for d in ("cpu", "torch-cpu"))
np.testing.assert_allclose(kernel.effect(x), oracle.effect(x), atol=5e-3)
print(LANES)
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AVX2 is an x86 instruction set")
def test_avx2_build_is_correct_and_survives_a_race_for_the_cache(tmp_path):
    environment = os.environ | {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx2,+fma",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }

    def start():
        command = [sys.executable, "-c", AGREES_WITH_PYTORCH]
        return subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    racers = [process.communicate() for process in [start(), start()]]
    later, notices = start().communicate()
    assert [output for output, _ in racers] == [later] * 2 == ["8\n"] * 2, racers
    assert any("Compiling" in notice for _, notice in racers)
    assert "Compiling" not in notices


def test_trains_where_no_folder_can_hold_the_cache():
    # This locator finds no folder for ordinary files, as when the installation and the home are read-only.
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    result = subprocess.run(
        [sys.executable, "-c", AGREES_WITH_PYTORCH], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "NUMBA_CACHE_DIR" in result.stderr
