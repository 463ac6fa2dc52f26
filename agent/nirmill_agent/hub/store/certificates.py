"""Certificates, kept word for word as they were issued. Each site numbers its own from 1."""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import sqlalchemy as sa

from nirmill_agent.hub.store.database import View, lock_hub
from nirmill_agent.hub.store.schema import certificates
from nirmill_agent.protocol.results import Lot
from nirmill_agent.records.sealed import DamagedRecordError


class Certificate(NamedTuple):
    site: str
    number: int
    station: str
    lot: str
    revision: int
    issued: str
    issued_by: str

    @property
    def label(self) -> str:
        """A restored hub may give a number again, so a code tells two such certificates apart."""
        code = zlib.crc32(f"{self.station} {self.lot} {self.revision} {self.issued}".encode())
        return f"{self.site}-{self.number:06}-{code & 0xFFFF:04X}"

    def is_of(self, lot: Lot) -> bool:
        return (self.lot, self.revision) == (lot["id"], lot["revision"])


def of_lot(view: View, lot: Lot) -> list[Certificate]:
    """Those of every revision, and of the lots that went into it, oldest first."""
    query = _select(view).filter_by(site=lot["site"], station=lot["station"])
    query = query.where(certificates.c.lot.in_([lot["id"], *lot.get("merged", ())]))
    return [Certificate(*row) for row in view.connection.execute(query.order_by("number"))]


def load(view: View, site: str, number: int) -> tuple[Certificate, str] | None:
    """Return a certificate with its sheet, or raise `DamagedRecordError`."""
    query = _select(view).add_columns(certificates.c.html, certificates.c.digest)
    row = view.connection.execute(query.filter_by(site=site, number=number)).first()
    if row is None:
        return None
    certificate = Certificate(*row[:-2])
    if zlib.crc32(row.html.encode()) != row.digest:
        raise DamagedRecordError(
            "certificate_damaged",
            "certificate {label} fails its checksum; restore the hub from a backup",
            label=certificate.label,
        )
    return certificate, row.html


def issue(
    view: View,
    lot: Lot,
    issued: str,
    issued_by: str,
    write: Callable[[Certificate, list[Certificate]], str],
) -> tuple[Certificate, bool]:
    """Return this revision's certificate, and whether it is new. ``view`` must be writable.

    ``write`` makes the sheet of a new one, given the lot's earlier certificates.
    """
    connection, site = view.connection, lot["site"]
    # Under the lock, numbers have no gaps and no revision gets two certificates.
    lock_hub(connection)
    earlier = of_lot(view, lot)
    for certificate in earlier:
        if certificate.is_of(lot):
            return certificate, False
    last = connection.scalar(sa.select(sa.func.max(certificates.c.number)).filter_by(site=site))
    number = (last or 0) + 1
    new = Certificate(site, number, lot["station"], lot["id"], lot["revision"], issued, issued_by)
    html = write(new, earlier).replace("\0", "\ufffd")
    sheet = {"html": html, "digest": zlib.crc32(html.encode())}
    connection.execute(certificates.insert().values(new._asdict() | sheet))
    return new, True


def _select(view: View) -> sa.Select[*tuple[Any, ...]]:
    return sa.select(*certificates.c[Certificate._fields]).where(view.shows(certificates.c.site))
