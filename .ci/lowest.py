"""Prints each dependency in pyproject.toml pinned to its lower bound, but for PyTorch, which is gigabytes."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = project["optional-dependencies"]
for requirement in [*project["dependencies"], *extras["postgres"], *extras["dask"]]:
    name, lowest = requirement.partition(",")[0].split(">=")
    if name != "torch":
        print(f"{name}=={lowest}")
