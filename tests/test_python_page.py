"""docs/python.md is complete, and its example runs."""

import re
from importlib import import_module
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[1] / "docs" / "python.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("package", ["starnet.search", "starnet.models", "starnet.data", "starnet.studies"])
def test_it_lists_every_public_name(package):
    section = PAGE.partition(f"## `{package}`")[2].partition("\n## ")[0]
    assert set(import_module(package).__all__) <= set(re.findall(r"`(\w+)", section))


def test_its_example_runs_and_a_search_has_all_that_it_lists():
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], names := {})
    assert Path("report.html").exists()
    rows = re.findall(r"^\| [^|]+\|(.*)", PAGE.partition("## What a fitted")[2].partition("\n## ")[0], re.M)
    listed = set(re.findall(r"`(\w+)`", " ".join(rows)))
    assert len(listed) > 30
    assert [name for name in listed if not hasattr(names["search"], name)] == []
