"""Models, reports and uploads, by their SHA-256."""

import hashlib
import re
import time

import sqlalchemy as sa

from nirmill_agent.hub.store.database import Store, View, put
from nirmill_agent.hub.store.schema import file_pieces, jobs, models
from nirmill_agent.records.sealed import DamagedRecordError
from nirmill_drivers.errors import InputError

# Each piece has a transaction of its own, so that a collector never waits for a whole file.
_PIECE_BYTES = 1 << 20
RETRY_DAYS = 30
# A file is stored before the job or model that names it, so a new one is never deleted.
_UNNAMED_S = 6 * 3600


def keep(store: Store, content: bytes) -> str:
    """Store a file, and return its digest."""
    digest = hashlib.sha256(content).hexdigest()
    for piece, start in enumerate(range(0, len(content), _PIECE_BYTES)):
        row = {"digest": digest, "piece": piece, "content": content[start : start + _PIECE_BYTES]}
        with store.writing() as connection:
            put(connection, file_pieces, [row | {"stored": time.time()}])
    return digest


def load(view: View, digest: str) -> bytes:
    """Files belong to no site, so ``digest`` must come from a row that the view shows."""
    query = sa.select(file_pieces.c.content).filter_by(digest=digest).order_by("piece")
    content = b"".join(view.connection.scalars(query))
    if not content:
        raise InputError(
            "upload_expired",
            "a job's files are kept for {retry_days} days; upload them again",
            retry_days=RETRY_DAYS,
        )
    if hashlib.sha256(content).hexdigest() != digest:
        raise DamagedRecordError(
            "stored_file_damaged",
            "the stored file {digest} fails its checksum; restore the hub from a backup",
            digest=digest[:8],
        )
    return content


def sweep(store: Store) -> None:
    """Delete the files that are not a model's, a recent job's plots, or needed to retry one."""
    is_recent = jobs.c.touched > time.time() - RETRY_DAYS * 86400
    naming = sa.union_all(
        *map(sa.select, models.c["facts", "review"]),
        sa.select(jobs.c.request).where(is_recent, jobs.c.state != "done"),
        sa.select(jobs.c.outcome).where(is_recent, jobs.c.kind == "explore"),
    )
    is_old = file_pieces.c.stored < time.time() - _UNNAMED_S
    with store.reading() as view:
        named = re.findall("[0-9a-f]{64}", " ".join(filter(None, view.connection.scalars(naming))))
        old = set(view.connection.scalars(sa.select(file_pieces.c.digest).where(is_old)))
    for digest in old.difference(named):
        with store.writing() as connection:
            connection.execute(file_pieces.delete().filter_by(digest=digest).where(is_old))
