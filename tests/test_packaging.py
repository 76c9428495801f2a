"""A built wheel holds every file of the five folders."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = ["data", "models", "search", "studies", "cli"]


def shipped_files(layer):
    return [path for path in (ROOT / layer).rglob("*") if path.is_file() and "__pycache__" not in path.parts]


def test_the_wheel_holds_every_source_file(tmp_path):
    for layer in LAYERS:
        shutil.copytree(ROOT / layer, tmp_path / layer, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("dist/*.whl")
    expected = {
        f"starnet/{path.relative_to(ROOT).as_posix()}" for layer in LAYERS for path in shipped_files(layer)
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("starnet/")} == expected
