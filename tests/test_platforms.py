"""What differs on Windows, macOS and ARM, as far as any one machine can show it."""

import importlib.util
import os
import sys
import tempfile
from pathlib import Path

import pytest

from starnet.search import Spec, STARNetObjective, STARNetSearch, run_studies
from starnet.search.status import read_status

TINY = {"config": Spec({"width": [2]}), "n_members": 8, "steps": 2}


@pytest.mark.parametrize("encoding", ["ascii", "cp932"])
def test_commands_print_to_any_encoding(sqlite_url, spawn, new_study, encoding):
    run_studies([new_study(sqlite_url, trials=1, members=8, steps=2)])
    process = spawn(sqlite_url, "-m", "starnet.cli", "status", env={"PYTHONIOENCODING": encoding})
    output, errors = process.communicate()
    assert (process.returncode, errors) == (0, "")
    assert r"R\xb2" in output


@pytest.mark.skipif(sys.platform != "linux", reason="it looks in /proc")
def test_a_local_worker_leaves_standard_input_free(sqlite_url, spawn, new_study, wait_until):
    study = new_study(sqlite_url)
    search = spawn(sqlite_url, "-m", "starnet.cli", "worker", "--workers", 2)
    [worker] = wait_until(lambda: [w for w in read_status([study])[0].workers if w.pid != search.pid])
    assert Path(f"/proc/{worker.pid}/fd/0").readlink() == Path(os.devnull)
    search.terminate()
    assert search.wait() == 143


def test_a_search_survives_a_temporary_file_that_cannot_be_deleted(demo, tmp_path, monkeypatch):
    def unlink(path, **options):
        if os.fspath(path).endswith(".db"):
            raise PermissionError("in use by another process")
        os.remove(path, **options)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "unlink", unlink)
    assert len(STARNetSearch(**TINY).fit_dataset(demo).study_.trials) == 1
    assert list(tmp_path.glob("*/search.db"))


def test_the_temporary_folder_may_have_any_name(demo, tmp_path, monkeypatch):
    (folder := tmp_path / "Zoë O'Neil @ 100%25 {x}").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    search = STARNetSearch(**TINY).fit_dataset(demo)
    bag = STARNetObjective(demo, **TINY).model(search.study_.best_trial)
    assert bag.oob_score_ == search.best_score_


@pytest.mark.parametrize(("platform", "reused"), [("win32", False), ("darwin", True)])
def test_a_dashboard_shares_no_port(monkeypatch, platform, reused):
    spec = importlib.import_module("starnet.studies.dashboard").__spec__
    monkeypatch.setattr(sys, "platform", platform)
    spec.loader.exec_module(dashboard := importlib.util.module_from_spec(spec))
    assert dashboard._Server.allow_reuse_address is reused
