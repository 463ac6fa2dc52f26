"""Accounts and their sessions. Passwords, tokens and session keys are stored only as hashes."""

import time
from dataclasses import dataclass
from typing import Any, Literal, get_args

import sqlalchemy as sa

from nirmill_agent.codes import fold
from nirmill_agent.hub.store.schema import accounts, sessions, sign_in_required

#: Each role may do all that those before it may.
Role = Literal["viewer", "operator", "manager"]
ROLES: tuple[Role, ...] = get_args(Role)
#: "local" stands for anyone at a hub without accounts.
Kind = Literal["person", "token", "local"]


@dataclass(frozen=True)
class Account:
    """``sites`` are those that the account is limited to; None allows all."""

    name: str
    role: Role
    sites: frozenset[str] | None = None
    kind: Kind = "person"
    #: False from a restore until someone on the hub's machine has confirmed it.
    confirmed: bool = True

    def may(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)

    def sees(self, site: str) -> bool:
        return self.sites is None or site in self.sites

    def covers(self, other: "Account") -> bool:
        """Whether this account sees every site that ``other`` does."""
        return self.sites is None or (other.sites is not None and other.sites <= self.sites)


def every(connection: sa.Connection) -> list[Account]:
    return [_account(row) for row in connection.execute(accounts.select().order_by("name_key"))]


def named(connection: sa.Connection, name: str) -> tuple[Account, str] | None:
    """Return the account, and the hash of its password or token."""
    row = connection.execute(accounts.select().filter_by(name_key=fold(name))).first()
    return (_account(row), row.secret_hash) if row else None


def with_secret(connection: sa.Connection, secret_hash: str) -> Account | None:
    row = connection.execute(accounts.select().filter_by(secret_hash=secret_hash)).first()
    return _account(row) if row else None


def add(connection: sa.Connection, account: Account, secret_hash: str) -> None:
    values = {"name_key": fold(account.name), "name": account.name, "kind": account.kind}
    connection.execute(
        accounts.insert().values(**values, **_rights(account), secret_hash=secret_hash)
    )
    if not is_sign_in_required(connection):
        connection.execute(sign_in_required.insert().values(since=time.time()))


def set_rights(connection: sa.Connection, account: Account) -> None:
    connection.execute(
        accounts.update().filter_by(name_key=fold(account.name)).values(_rights(account))
    )


def set_secret(connection: sa.Connection, account: Account, secret_hash: str) -> None:
    connection.execute(
        accounts.update().filter_by(name_key=fold(account.name)).values(secret_hash=secret_hash)
    )


def confirm_all(connection: sa.Connection) -> None:
    connection.execute(accounts.update().values(confirmed=True))


def remove(connection: sa.Connection, account: Account) -> None:
    connection.execute(accounts.delete().filter_by(name_key=fold(account.name)))


def is_sign_in_required(connection: sa.Connection) -> bool:
    return connection.execute(sign_in_required.select()).first() is not None


def drop_sign_in(connection: sa.Connection) -> None:
    connection.execute(sign_in_required.delete())


def begin_session(
    connection: sa.Connection, key_hash: str, secret_hash: str, lasts_s: float
) -> None:
    now = time.time()
    connection.execute(sessions.delete().where(sessions.c.expires < now))
    connection.execute(
        sessions.insert().values(key_hash=key_hash, secret_hash=secret_hash, expires=now + lasts_s)
    )


def end_session(connection: sa.Connection, key_hash: str) -> None:
    connection.execute(sessions.delete().filter_by(key_hash=key_hash))


def in_session(connection: sa.Connection, key_hash: str) -> Account | None:
    query = (
        accounts.select()
        .join(sessions, sessions.c.secret_hash == accounts.c.secret_hash)
        .where(sessions.c.key_hash == key_hash, sessions.c.expires > time.time())
    )
    row = connection.execute(query).first()
    return _account(row) if row else None


def _rights(account: Account) -> dict[str, str | None]:
    sites = None if account.sites is None else " ".join(sorted(account.sites))
    return {"role": account.role, "sites": sites}


def _account(row: Any) -> Account:
    sites = None if row.sites is None else frozenset(row.sites.split())
    return Account(row.name, row.role, sites, row.kind, row.confirmed)
