"""Models, reports and uploads, by their SHA-256."""

import hashlib

import sqlalchemy as sa

from nirmill_agent.hub.store.database import Store, View
from nirmill_agent.hub.store.schema import Id, metadata, required
from nirmill_agent.hub.store.statements import insert_missing
from nirmill_agent.records.sealed import DamagedRecordError

# Each piece has a transaction of its own, so that a collector never waits for a whole file.
_PIECE_BYTES = 1 << 20

file_pieces = sa.Table(
    "file_pieces",
    metadata,
    required("digest", primary_key=True),
    required("piece", Id, primary_key=True),
    required("content", sa.LargeBinary),
)


def keep(store: Store, content: bytes) -> str:
    """Store a file, and return its digest."""
    digest = hashlib.sha256(content).hexdigest()
    for piece, start in enumerate(range(0, len(content), _PIECE_BYTES)):
        row = {"digest": digest, "piece": piece, "content": content[start : start + _PIECE_BYTES]}
        with store.writing() as connection:
            insert_missing(connection, file_pieces, [row])
    return digest


def load(view: View, digest: str) -> bytes:
    """Files belong to no site, so ``digest`` must come from a row that the view shows."""
    query = sa.select(file_pieces.c.content).filter_by(digest=digest).order_by("piece")
    content = b"".join(view.connection.scalars(query))
    if hashlib.sha256(content).hexdigest() != digest:
        raise DamagedRecordError(
            f"the stored file {digest[:8]} fails its checksum; restore the hub from a backup"
        )
    return content
