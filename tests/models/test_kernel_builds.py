"""The kernel in fresh processes: other instruction sets, and its cache on disk."""

import os
import platform
import re
import subprocess
import sys

import numba
import pytest
from llvmlite import binding as llvm

from starnet.models.compiling import compile_once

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
# numba has the LLVM code only of what it has just compiled.
KEEP_CODE = """
import os, pathlib
from starnet.models.{module} import compiled_{name} as compiled
if compiled().stats.cache_misses:
    code = compiled().inspect_llvm(compiled().signatures[0])
    pathlib.Path(os.environ["NUMBA_CACHE_DIR"], f"{name}.{{os.getpid()}}.ll").write_text(code)
"""


@pytest.fixture(scope="module")
def narrow_builds(tmp_path_factory):
    """With the 8 lanes of every processor that lacks AVX-512: two racing processes, and then a third."""
    if platform.machine() != "x86_64":
        pytest.skip("AVX2 is an x86 instruction set")
    folder = tmp_path_factory.mktemp("builds")
    environment = os.environ | {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx2,+fma",
        "NUMBA_CACHE_DIR": str(folder),
    }

    def start(code):
        return subprocess.Popen(
            [sys.executable, "-c", code],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    kernel = AGREES_WITH_PYTORCH + KEEP_CODE.format(module="training.kernel.entry", name="steps")
    racers = [process.communicate() for process in [start(kernel), start(kernel)]]
    start(KEEP_CODE.format(module="final_stage.sweep", name="sweep")).communicate()
    return folder, racers, start(kernel).communicate()


def test_avx2_build_is_correct_and_survives_a_race_for_the_cache(narrow_builds):
    _, racers, (later, notices) = narrow_builds
    assert [output for output, _ in racers] == [later] * 2 == ["8\n"] * 2, racers
    assert any("Compiling" in notice for _, notice in racers)
    assert "Compiling" not in notices


def test_the_kernel_and_the_sweep_compile_for_arm(narrow_builds):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
    for name, multiply_add in [("steps", r"fmla\s+v\d+\.4s"), ("sweep", r"fmla\s+v\d+\.2d")]:
        module = llvm.parse_assembly(next(narrow_builds[0].glob(f"{name}.*.ll")).read_text())
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.get_function("NRT_decref").linkage = "available_externally"  # numba's own, lowered for x86
        assert re.search(multiply_add, machine.emit_assembly(module))


def test_compiles_where_no_folder_can_hold_the_cache(monkeypatch, caplog):
    # This locator finds no folder for ordinary files, as when the installation and the home are read-only.
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "IPythonCacheLocator")
    assert compile_once(numba.njit(lambda x: 2 * x), numba.int64(numba.int64), "double")(21) == 42
    assert "set NUMBA_CACHE_DIR" in caplog.text
