import dataclasses
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from starnet.data.errors import InputError
from starnet.models.settings import Settings, training_work
from starnet.search import Spec, load_config, load_preset
from starnet.search.strategy.budget import Budget
from starnet.search.strategy.config import PRESETS
from starnet.search.workers.pool import share_cores


def test_the_paper_presets_differ_only_in_training():
    paper, fast = load_preset("paper"), load_preset("paper-fast")
    assert paper.size == 216
    assert sorted(paper.differences(fast)) == ["recipe", "steps"]
    assert (paper.training, fast.training) == (
        {"recipe": "paper", "steps": 20_000},
        {"recipe": "short", "steps": 2000},
    )
    assert not paper.pruning


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_has_the_five_axes_and_survives_storage(name):
    spec = load_preset(name)
    assert spec.members == 100
    assert {"layers", "width", "activation", "l2", "propensity"} <= set(spec.space)
    assert Spec(**json.loads(spec.to_json())).differences(spec) == []


def test_the_work_budget_grows_with_the_rows_until_trials_replace_it():
    spec = Spec(
        {"width": [1, 2]}, budget={"work": 10, "work_per_row": 0.25, "work_per_cell": 0.125, "max_work": 100}
    )
    assert [spec.budget_for(rows, 2) for rows in (20, 2000)] == [Budget(work=20), Budget(work=100)]
    rising = dataclasses.replace(spec, budget={**spec.budget, "max_work_per_row": 0.01})
    assert rising.budget_for(2000, 2) == Budget(work=120)
    assert spec.overridden(trials=np.int64(7)).budget_for(20, 2) == Budget(trials=7)


@pytest.mark.parametrize("rows", [100_000, 300_000, 1_000_000])
def test_a_large_table_can_afford_the_larger_network(rows):
    spec = load_preset("auto")
    table = SimpleNamespace(x=np.broadcast_to(0.0, (rows, 50)), arm=np.arange(rows) % 2, n_arms=2)
    wanted = spec.portfolio[: 1 + [one["width"] for one in spec.portfolio].index(32)]
    work = sum(training_work(Settings(**spec.training, **one), table, spec.members) for one in wanted)
    assert work <= spec.budget_for(rows, 50).work


def test_steps_given_by_the_user_fix_that_axis():
    spec = Spec({"steps": [10, 20], "width": [2]}, portfolio=[{"steps": 10}, {"steps": 20}]).overridden(
        steps=5
    )
    assert spec.first_configurations == [{"width": 2}]
    assert spec.settings({"width": 2}).steps == 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[space]\nwidht = [1]", "Did you mean 'width'"),
        ("[spaec]", "Did you mean 'space'"),
        ("[space]\nwidth = 2", r"belongs under \[training\]"),
        ("[space]\nwidth = []", "must be a list"),
        ("[space]\nwidth = [2, 2]", "twice"),
        ("[space]\nwidth = [2, 100000]", "width must be"),
        ("[space]\nactivation = ['relu']", "activation must be"),
        ("[space]\nl2 = { low = 0.0, high = 1.0, log = true }", "range of l2"),
        ("[space]\nl2 = { low = 0.0, high = 1.0 }", "no continuous axis"),
        ("sampler = 'tpe'\n[space]\nl2 = { low = 0.0, high = 1.0 }", "never end"),
        ("[space]\nsteps = { low = 1, high = 1000000 }", "100,000"),
        ("[space]\nwidth = [2]\n[training]\nwidth = 2", "both"),
        ("[space]\nwidth = [2]\n[[portfolio]]\nwidth = 3", "not in the space"),
        ("[space]\nwidth = [2]\n[[portfolio]]\nlayers = 3", "no axis"),
        ("[portfolio]\nwidth = 2", r"\[\[portfolio\]\]"),
        ("[budget]\ntrials = 0", "trials must be"),
        ("[budget]\nwork = nan", "work must be"),
        ("[pruning]\nearly = 0.1", "number of members"),
        ("members = 1000000", "members must be"),
        ("sampler = 'annealing'", "no sampler"),
        ("width: 2", "line 1"),
    ],
)
def test_a_faulty_config_names_the_file_and_the_fault(tmp_path, content, message):
    (path := tmp_path / "mine.toml").write_text(content)
    with pytest.raises(InputError, match=f"mine.toml: .*{message}"):
        load_config(path)


def test_the_config_in_the_manual_is_valid(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/search.md").read_text(encoding="utf-8")
    (path := tmp_path / "mine.toml").write_text(manual.split("```toml")[1].split("```")[0])
    assert load_config(path).first_configurations == [{"layers": 1, "width": 1, "l2": 1e-3}]


def test_a_config_saved_by_a_windows_editor_reads_the_same(tmp_path):
    (path := tmp_path / "mine.toml").write_text(PRESETS["auto"].read_text(), "utf-8-sig", newline="\r\n")
    assert load_config(path).differences(load_preset("auto")) == []


@pytest.mark.parametrize(
    ("n_jobs", "workers", "expected"), [(-1, 3, [3, 3, 2]), (4, 1, [4]), (64, 2, [4, 4]), (2, 3, [1, 1, 1])]
)
def test_workers_share_the_cores(monkeypatch, n_jobs, workers, expected):
    monkeypatch.setattr("starnet.search.workers.pool.cpu_count", lambda: 8)
    assert share_cores(n_jobs, workers) == expected
