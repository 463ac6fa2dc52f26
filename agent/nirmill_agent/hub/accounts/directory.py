"""Adding, changing and removing accounts. Each change goes into the audit log."""

import secrets
from collections.abc import Iterable
from dataclasses import replace
from difflib import get_close_matches

from sqlalchemy import Connection

from nirmill_agent.codes import fold, plain_text
from nirmill_agent.hub.accounts import credentials
from nirmill_agent.hub.store import accounts, audit
from nirmill_agent.hub.store.accounts import ROLES, Account, Role
from nirmill_agent.hub.store.database import Store, View
from nirmill_agent.hub.store.sites import names as site_names
from nirmill_agent.protocol.wire import is_name
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError

#: Anyone at a hub on loopback that has never had an account or token.
LOCAL = Account("local user", "manager", kind="local")
#: Whoever runs a command that can write to the hub's database.
COMMAND_LINE = Account("command line", "manager", kind="local")

_MAX_NAME_LENGTH = 64
_TOKEN_PREFIX = "nirmill_"


class Directory:
    """The accounts that ``manager`` may see and change: those within the manager's own sites."""

    def __init__(self, store: Store, manager: Account) -> None:
        self._store = store
        self._manager = manager

    def listed(self) -> list[Account]:
        with self._store.reading() as view:
            found = accounts.every(view.connection)
        return [each for each in found if self._manager.covers(each)]

    def named(self, name: str) -> Account:
        for account in self.listed():
            if fold(account.name) == fold(name):
                return account
        raise InputError(
            "no_such_account", "there is no account or token named {name!r}", name=name
        )

    def add_person(self, name: str, role: str, sites: Iterable[str], password: str) -> Account:
        account = Account(_checked_name(name), *self._checked_rights(role, sites))
        self._add(account, credentials.hash_password(password))
        return account

    def add_token(self, name: str, role: str, sites: Iterable[str]) -> str:
        """Return the token, which cannot be shown again."""
        token = _TOKEN_PREFIX + secrets.token_urlsafe(32)
        account = Account(_checked_name(name), *self._checked_rights(role, sites), kind="token")
        self._add(account, credentials.hash_key(token))
        return token

    def set_rights(self, name: str, role: str, sites: Iterable[str]) -> Account:
        new_role, new_sites = self._checked_rights(role, sites)
        account = replace(self._other_than_self(name), role=new_role, sites=new_sites)
        with self._store.writing() as connection:
            accounts.set_rights(connection, account)
            self._audit(connection, "changed account", account)
        return account

    def set_password(self, name: str, password: str) -> None:
        """This ends every session of the account."""
        account = self.named(name)
        if account.kind != "person":
            raise InputError(
                "token_has_no_password",
                "{name} is a token; remove it and make a new one",
                name=account.name,
            )
        password_hash = credentials.hash_password(password)
        with self._store.writing() as connection:
            accounts.set_secret(connection, account, password_hash)
            self._audit(connection, "set password", account)

    def remove(self, name: str) -> None:
        account = self._other_than_self(name)
        with self._store.writing() as connection:
            accounts.remove(connection, account)
            self._audit(connection, "removed account", account)

    def confirm(self) -> list[Account]:
        """Let the accounts of a restored backup in again, and return them."""
        if waiting := [each for each in self.listed() if not each.confirmed]:
            with self._store.writing() as connection:
                accounts.confirm_all(connection)
                names = ", ".join(each.name for each in waiting)
                audit.record(connection, self._manager.name, "confirmed restored accounts", names)
        return waiting

    def drop_sign_in(self) -> None:
        """Let a hub on loopback be used without signing in, as before it had an account."""
        if left := [each.name for each in self.listed()]:
            raise InputError(
                "accounts_remain",
                "the hub still has accounts or tokens; first remove {left}",
                left=", ".join(left),
            )
        with self._store.writing() as connection:
            accounts.drop_sign_in(connection)
            audit.record(connection, self._manager.name, "opened the hub")

    def _add(self, account: Account, secret_hash: str) -> None:
        with self._store.writing() as connection:
            if accounts.named(connection, account.name):
                raise InputError(
                    "account_exists",
                    "there is already an account or token named {name!r}; "
                    "choose another name, or remove that one first",
                    name=account.name,
                )
            accounts.add(connection, account, secret_hash)
            self._audit(connection, "added account", account)

    def _other_than_self(self, name: str) -> Account:
        account = self.named(name)
        # This also means that the last manager cannot be removed on the pages.
        if account.name == self._manager.name:
            raise InputError(
                "own_account", "you cannot remove or change your own account; ask another manager"
            )
        return account

    def _checked_rights(
        self, role: str, sites: Iterable[str]
    ) -> tuple[Role, frozenset[str] | None]:
        if role not in ROLES:
            raise InputError(
                "no_such_role",
                "there is no role {role!r}; choose {roles}",
                role=role,
                roles=", ".join(ROLES),
            )
        chosen = frozenset(sites)
        for site in sorted(chosen):
            if not is_name(site):
                raise InputError(
                    "bad_site_name",
                    "{site!r} is no site's name; use letters, digits, '.', '-', '_'",
                    site=site,
                )
            if not self._manager.sees(site):
                raise InputError(
                    "site_not_managed",
                    "you do not manage the site {site}; choose among your own",
                    site=site,
                )
        return role, chosen or self._manager.sites

    def _audit(self, connection: Connection, action: str, account: Account) -> None:
        site = min(account.sites) if account.sites and len(account.sites) == 1 else None
        audit.record(connection, self._manager.name, action, describe(account), site)


def require_known_sites(view: View, wanted: Iterable[str], likeness: float = 0) -> None:
    """Refuse a site that no station or account has, if a known one has at least this likeness."""
    granted = (site for each in accounts.every(view.connection) for site in each.sites or ())
    known = {
        *site_names(view),
        *(site for site in granted if view.sites is None or site in view.sites),
    }
    for site in sorted(set(wanted) - known):
        if near := get_close_matches(site.casefold(), known, 3, likeness):
            raise InputError(
                "site_mistyped",
                "no station of a site {site!r} has reported; did you mean {near}? "
                "If the site is new, say so with {new_option}",
                site=site,
                near=" or ".join(near),
                new_option=option("new_site"),
            )


def describe(account: Account) -> str:
    kind = " token" if account.kind == "token" else ""
    sites = "all sites" if account.sites is None else ", ".join(sorted(account.sites))
    return f"{account.name}: {account.role}{kind} for {sites}"


def _checked_name(text: str) -> str:
    name = plain_text(text, "a name", _MAX_NAME_LENGTH)
    if fold(name) in (LOCAL.name, COMMAND_LINE.name):
        raise InputError(
            "reserved_account_name",
            "the audit log itself uses the name {name!r}; choose another",
            name=name,
        )
    return name
