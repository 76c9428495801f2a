"""Named byte strings that belong to a study, stored in checksummed chunks."""

import hashlib
import io
from collections.abc import Collection

import numpy as np
from sqlalchemy import Connection, bindparam, delete, insert, literal, select

from ..errors import StorageError
from .tables import chunks

CHUNK_BYTES = 4 * 2**20
_DELETE = delete(chunks).where(
    chunks.c.study == bindparam("study"), chunks.c.name.in_(bindparam("names", expanding=True))
)


def write_blob(connection: Connection, study: str, name: str, content: bytes) -> None:
    starts = range(0, len(content), CHUNK_BYTES)
    for position, start in enumerate(starts):
        part = content[start : start + CHUNK_BYTES]
        row = {"position": position, "total": len(starts), "sha256": _digest(part), "content": part}
        connection.execute(insert(chunks), {"study": study, "name": name, **row})


def read_blob(connection: Connection, study: str, name: str) -> bytes | None:
    """The content stored under `name`, or None where there is none."""
    wanted = (chunks.c.study == study, chunks.c.name == name)
    total = connection.scalar(select(chunks.c.total).where(*wanted).limit(1))
    if total is None:
        return None
    content = io.BytesIO()
    for position in range(total):
        query = select(chunks.c.content, chunks.c.sha256).where(*wanted, chunks.c.position == position)
        chunk = connection.execute(query).first()
        if chunk is None or _digest(chunk.content) != chunk.sha256:
            raise StorageError(
                f"The study's stored {name} is damaged: part {position + 1} of {total} fails its checksum. "
                "Restore the database from a backup, or delete the study and search again."
            )
        content.write(chunk.content)
    return content.getvalue()


def delete_blobs(connection: Connection, study: str, names: Collection[str]) -> None:
    connection.execute(_DELETE, {"study": study, "names": list(names)})


def blob_names(connection: Connection, study: str) -> set[str]:
    return set(connection.scalars(select(chunks.c.name).filter_by(study=study, position=0)))


def copy_blobs(connection: Connection, source: str, target: str, names: Collection[str]) -> None:
    parts = select(literal(target), *list(chunks.c)[1:]).where(
        chunks.c.study == source, chunks.c.name.in_(names)
    )
    connection.execute(insert(chunks).from_select(list(chunks.c), parts))


def array_to_bytes(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def array_from_bytes(content: bytes) -> np.ndarray:
    return np.load(io.BytesIO(content), allow_pickle=False)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
