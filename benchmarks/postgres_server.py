"""A throw-away PostgreSQL server on the loopback address, for the tests and the service benchmark."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg


def find_programs() -> Path | None:
    """The folder of the server's programs, which Debian keeps off the PATH."""
    found = [
        *sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")),
        *filter(None, [shutil.which("pg_ctl")]),
    ]
    return Path(found[-1]).parent if found else None


class PostgresServer:
    def __init__(self, folder: Path, programs: Path, durable: bool) -> None:
        self.password = secrets.token_hex(8)
        self._folder, self._programs, self._durable = folder, programs, durable
        self._user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (folder / "password").write_text(self.password)
        if self._user:
            for path in (folder, folder / "password"):
                shutil.chown(path, self._user)
        self._run("initdb", "-U", "starnet", "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8", "-N")

    def start(self) -> None:
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync={self._durable}"
        self._run("pg_ctl", "start", "-l", "log", "-o", options)

    def stop(self) -> None:
        self._run("pg_ctl", "stop", "-m", "fast")

    def url(self, database: str) -> str:
        return f"postgresql://starnet:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self) -> str:
        name = f"db_{secrets.token_hex(4)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _run(self, program: str, *arguments: str) -> None:
        command = [str(self._programs / program), "-D", "cluster", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def postgres_server(durable: bool = True) -> Iterator[PostgresServer]:
    if (programs := find_programs()) is None:
        raise RuntimeError("PostgreSQL's server is not installed. On Debian: apt-get install postgresql")
    with tempfile.TemporaryDirectory(prefix="starnet-postgres-") as folder:
        server = PostgresServer(Path(folder), programs, durable)
        server.start()
        try:
            yield server
        finally:
            server.stop()
