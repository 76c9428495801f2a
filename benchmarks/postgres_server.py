"""A throw-away PostgreSQL server on the loopback address, for the tests and the service benchmark."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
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


def find_pgbouncer() -> str | None:
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def _listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class PostgresServer:
    def __init__(self, folder: Path, programs: Path, durable: bool) -> None:
        self.password = secrets.token_hex(8)
        self._folder, self._programs, self._durable = folder, programs, durable
        self._user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        self.port = _free_port()
        (folder / "password").write_text(self.password)
        if self._user:
            for path in (folder, folder / "password"):
                shutil.chown(path, self._user)
        self._run("initdb", "-U", "starnet", "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8", "-N")

    def start(self) -> None:
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync={self._durable} -c max_connections=200"
        self._run("pg_ctl", "start", "-l", "log", "-o", options)

    def stop(self) -> None:
        self._run("pg_ctl", "stop", "-m", "fast")

    def url(self, database: str) -> str:
        return f"postgresql://starnet:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options: str = "") -> str:
        name = f"db_{secrets.token_hex(4)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    @contextmanager
    def pgbouncer(self) -> Iterator[int]:
        """A pooler in transaction mode, with four connections to each database. Yields its port."""
        port = _free_port()
        (self._folder / "users").write_text(f'"starnet" "{self.password}"')
        (self._folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 4\n"
        )
        command = [str(find_pgbouncer()), "pgbouncer.ini"]
        with subprocess.Popen(
            command, cwd=self._folder, user=self._user, stderr=subprocess.DEVNULL
        ) as pooler:
            try:
                while pooler.poll() is None and not _listening(port):
                    time.sleep(0.02)
                yield port
            finally:
                pooler.kill()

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
