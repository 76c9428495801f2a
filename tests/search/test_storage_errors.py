"""A database that cannot be used gets one line, shows no password, and leaves nothing behind."""

import socket
import sys

import psycopg
import pytest

from starnet.cli.main import main

SECRET = "s3cr3t-word"
READERS = ["worker", "status", "trials", "export", "dashboard", "delete"]


@pytest.fixture
def refusal(capsys):
    def run(command, url, *more):
        assert main([*command.split(), "--storage", url, *more]) == 1
        output = capsys.readouterr()
        assert SECRET not in output.out + output.err
        lines = output.err.splitlines()
        assert len(lines) == 1 or command.startswith("search")  # which first describes the data
        return lines[-1]

    return run


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.mark.parametrize("command", READERS)
def test_a_missing_file_is_not_created(refusal, sqlite_url, tmp_path, command):
    assert "no studies" in refusal(command, sqlite_url)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", ["worker", "search demo"])
def test_a_file_that_is_no_database_is_untouched(refusal, tmp_path, command):
    (path := tmp_path / "table.csv").write_text(content := "a,b\n1,2\n" * 100)
    assert "not a database" in refusal(command, f"sqlite:///{path}")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == content


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("studies.db", "not a database URL"),
        ("sqlite://studies.db", "three slashes"),
        ("sqlite:///no/such/folder.db", "no folder"),
        ("mysql://me:{secret}@127.0.0.1:{port}/db", "not supported"),
        ("postgresql://me:{secret}@127.0.0.1:port/db", "not a database URL"),
        ("postgresql://me:a@{secret}@127.0.0.1:{port}/db", "%40"),
        ("postgresql://me:{secret}@127.0.0.1:{port}/db", "Connection refused"),
        ("postgresql://me@127.0.0.1:{port}/db?password={secret}", "Connection refused"),
    ],
)
def test_a_wrong_url_gets_its_cause(refusal, tmp_path, closed_port, template, cause):
    assert cause in refusal("search demo", template.format(secret=SECRET, port=closed_port))
    assert list(tmp_path.iterdir()) == []


def test_a_wrong_password_or_database_gets_its_cause(refusal, postgres):
    assert "authentication failed" in refusal(
        "worker", postgres.url("postgres").replace(postgres.password, SECRET)
    )
    message = refusal("worker", postgres.url("absent"))
    assert "does not exist" in message
    assert postgres.password not in message


def test_a_url_in_the_wrong_place_is_not_quoted_whole(refusal, sqlite_url, closed_port, capsys):
    url = f"postgresql://me:{SECRET}@127.0.0.1:{closed_port}/db?password={SECRET}"
    assert "neither a file" in refusal(f"search {url}", sqlite_url)
    with pytest.raises(SystemExit):
        main(["worker", url])
    assert "unrecognized arguments: postgresql://me:***@" in (message := capsys.readouterr().err)
    assert SECRET not in message


def test_a_worker_creates_no_tables(refusal, postgres):
    url = postgres.new_database()
    assert "no studies" in refusal("worker", url)
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT * FROM pg_tables WHERE schemaname = 'public'").fetchall() == []


def test_a_missing_driver_is_named(refusal, closed_port, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "pip install" in refusal("worker", f"postgresql://me:{SECRET}@127.0.0.1:{closed_port}/db")


@pytest.mark.parametrize("command", READERS)
def test_an_unknown_study_is_answered_with_the_known_ones(refusal, sqlite_url, new_study, command):
    new_study(sqlite_url, name="known")
    assert "It holds known" in refusal(command, sqlite_url, "--study", "other")
