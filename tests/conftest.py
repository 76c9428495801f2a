import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks.postgres_server import find_programs, postgres_server
from starnet.data.sources.registry import load_source
from starnet.search import Database, create_study, load_preset

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def postgres():
    if find_programs() is None and not os.environ.get("CI"):
        pytest.skip("PostgreSQL's server is not installed")
    with postgres_server(durable=False) as server:
        yield server


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("STARNET_STORAGE", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'studies.db'}"


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, sqlite_url):
    """An empty database of each kind."""
    return sqlite_url if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()


@pytest.fixture(scope="session")
def demo():
    return load_source("demo")


@pytest.fixture
def new_study(demo):
    """Creates a study of the demo data; by default, the paper's grid."""
    opened = []

    def create(url, spec=None, name="study", dataset=demo, **options):
        opened.append(Database(url, create=True))
        return create_study(
            opened[-1], dataset, (spec or load_preset("paper-fast")).overridden(**options), name
        )

    yield create
    for database in opened:
        database.close()


@pytest.fixture
def spawn(tmp_path):
    """Starts Python with the given arguments on a database, and kills what is left after the test."""
    started = []

    def start(url, *arguments, env=None, cwd=tmp_path, **options):
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"STARNET_STORAGE": url, "PYTHONPATH": path} | (env or {})
        environment.pop("STARNET_DATA", None)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [sys.executable, *map(str, arguments)]
        started.append(subprocess.Popen(command, env=environment, cwd=cwd, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def wait_until():
    def wait(condition, seconds=180):
        give_up = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < give_up, "the condition never came true"
            time.sleep(0.02)
        return result

    return wait
