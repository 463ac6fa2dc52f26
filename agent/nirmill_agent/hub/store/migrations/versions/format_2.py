"""From format 1 (release 0.1.0), or from nothing: lots, the catalog, checksums and accounts."""

import secrets

import sqlalchemy as sa
from alembic import context, op

from nirmill_agent.hub.store.migrations.tables import metadata
from nirmill_agent.hub.store.migrations.views import create_views

revision = "2"
down_revision = None


def upgrade() -> None:
    connection = op.get_bind()
    is_format_1 = sa.inspect(connection).has_table("results")
    metadata.create_all(connection)
    if is_format_1:
        op.add_column("stations", sa.Column("journal", sa.Text))
        op.add_column("stations", sa.Column("warnings", sa.Text))
    else:
        op.bulk_insert(metadata.tables["hub"], [{"malformed": 0, "salt": secrets.token_bytes(16)}])
    op.bulk_insert(
        metadata.tables["counters"], [{"identity": context.config.attributes["identity"]}]
    )
    create_views(connection)
    if connection.dialect.name == "sqlite":
        # The number that 0.1.0 reads. It stays, since that release can still use the file.
        op.execute("PRAGMA user_version = 1")
