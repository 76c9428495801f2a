"""Downloads, against a server on the loopback interface."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from starnet.data.errors import InputError
from starnet.data.sources.downloads import PublicFile, locate

CONTENT = b"rows"
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv("STARNET_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def address(tmp_path):
    (tmp_path / "train.npz").write_bytes(CONTENT)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_file_is_downloaded_once(cache, address, tmp_path):
    file = PublicFile("ihdp", f"{address}/train.npz", CHECKSUM)
    assert locate(file) == cache / "ihdp" / "train.npz"
    (tmp_path / "train.npz").unlink()
    assert locate(file).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("name", "checksum", "cause"), [("train.npz", "0" * 64, "checksum"), ("gone.npz", CHECKSUM, "Could not")]
)
def test_a_failed_download_keeps_nothing_and_says_what_to_put_where(cache, address, name, checksum, cause):
    with pytest.raises(InputError, match=cause) as error:
        locate(PublicFile("ihdp", f"{address}/{name}", checksum))
    assert f"Fetch {address}/{name} and save it as {cache / 'ihdp' / name}" in str(error.value)
    assert not list((cache / "ihdp").iterdir())


def test_the_users_folder_is_neither_checksummed_nor_written_to(cache, address, monkeypatch):
    monkeypatch.setenv("STARNET_DATA", str(cache))
    file = PublicFile("ihdp", f"{address}/train.npz", CHECKSUM)
    with pytest.raises(InputError, match="not in STARNET_DATA"):
        locate(file)
    (cache / "ihdp").mkdir(parents=True)
    (cache / "ihdp" / "train.npz").write_bytes(b"the same rows in another order")
    assert locate(file).read_bytes().startswith(b"the same")
