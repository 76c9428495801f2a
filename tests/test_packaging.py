"""The folders import one way only, and a built wheel holds all of them."""

import ast
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["data", "models", "search", "studies", "cli"]


def shipped_files(layer):
    return [path for path in (ROOT / layer).rglob("*") if path.is_file() and "__pycache__" not in path.parts]


def imported_layers(path):
    package = ["starnet", *path.relative_to(ROOT).parent.parts]
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            base = (package[: len(package) - level + 1] if level else []) + (
                module.split(".") if module else []
            )
            names = (base + alias.name.split(".") for alias in node.names)
            yield from (name[1] for name in names if name[0] == "starnet" and len(name) > 1)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_only_from_those_before_it(layer):
    sources = [path for path in shipped_files(layer) if path.suffix in (".py", ".pyi")]
    imported = {name for path in sources for name in imported_layers(path)}
    assert layer in imported
    assert imported <= set(LAYERS[: LAYERS.index(layer) + 1])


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
