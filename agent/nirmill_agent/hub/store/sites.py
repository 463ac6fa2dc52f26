"""What a manager has set for each site: its certificates' head and language, and its shifts."""

import hashlib
from typing import NamedTuple

import sqlalchemy as sa

from nirmill_agent.hub.store.database import View, put
from nirmill_agent.hub.store.records.search import origins
from nirmill_agent.hub.store.schema import logos, site_settings


class SiteSettings(NamedTuple):
    """``logo`` is the digest of an image, and ``shifts`` are the times at which they start."""

    site: str
    mill: str
    address: str = ""
    logo: str | None = None
    shifts: str = "06:00 14:00 22:00"
    language: str = "en"


class Logo(NamedTuple):
    media_type: str
    image: bytes


def names(view: View) -> list[str]:
    return sorted({site for site, _ in origins(view)})


def settings_of(view: View, site: str) -> SiteSettings:
    query = site_settings.select().filter_by(site=site).where(view.shows(site_settings.c.site))
    row = view.connection.execute(query).first()
    return SiteSettings(*row) if row else SiteSettings(site, mill=site)


def save(connection: sa.Connection, settings: SiteSettings) -> None:
    put(connection, site_settings, [settings._asdict()])


def add_logo(connection: sa.Connection, site: str, logo: Logo) -> str:
    digest = hashlib.sha256(logo.image).hexdigest()
    put(connection, logos, [{"site": site, "digest": digest, **logo._asdict()}])
    return digest


def logo_of(view: View, site: str, digest: str) -> Logo | None:
    query = sa.select(logos.c.media_type, logos.c.image).filter_by(site=site, digest=digest)
    row = view.connection.execute(query.where(view.shows(logos.c.site))).first()
    return Logo(*row) if row else None
