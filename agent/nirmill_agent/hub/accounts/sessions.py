"""Signing in and out, and finding the account behind a session or token.

Nothing is cached: a session ends at once in every process when its row or its account is gone.
"""

import secrets

from nirmill_agent.hub.accounts import hashes
from nirmill_agent.hub.accounts.directory import LOCAL, SHARED
from nirmill_agent.hub.store.database import Store
from nirmill_agent.hub.store.people import accounts, audit
from nirmill_agent.hub.store.people.accounts import Account

_DAY_S = 86400
# A screen on a wall has no keyboard, so it stays signed in as long as browsers keep a cookie.
LONGEST_SESSION_S = 400 * _DAY_S
_SESSION_S = {"person": 30 * _DAY_S, "shared": 180 * _DAY_S, "token": LONGEST_SESSION_S}


class Sessions:
    """The hub's one password works only while the hub is started with it."""

    def __init__(self, store: Store, shared_password: str | None, is_exposed: bool) -> None:
        self._store = store
        self._is_exposed = is_exposed
        self.has_shared_password = shared_password is not None
        if shared_password is not None:
            self._adopt(shared_password)

    def anonymous(self, for_api: bool = False) -> Account | None:
        """Who a caller without credentials is. The first token closes the API, not the pages."""
        with self._store.reading() as view:
            is_closed = self._is_exposed or accounts.is_sign_in_required(view.connection)
            return None if is_closed or (for_api and accounts.every(view.connection)) else LOCAL

    def has_people(self) -> bool:
        with self._store.reading() as view:
            return any(each.kind == "person" for each in accounts.every(view.connection))

    def of_token(self, token: str) -> Account | None:
        with self._store.reading() as view:
            return accounts.with_secret(view.connection, hashes.hash_key(token))

    def of_session(self, key: str) -> Account | None:
        with self._store.reading() as view:
            account = accounts.in_session(view.connection, hashes.hash_key(key))
        return account if account and self._takes(account) else None

    def sign_in(self, name: str, password: str) -> str | None:
        """Return a new session's key if the password is right. No name means the shared one."""
        found = self._with_password(name, password)
        return self._begin(*found) if found else None

    def is_password(self, name: str, password: str) -> bool:
        return self._with_password(name, password) is not None

    def sign_in_display(self, token: str) -> str | None:
        """Only a viewer's token may stand in an address, where browsers and proxies keep it."""
        account = self.of_token(token)
        if account is None or account.may("operator"):
            return None
        return self._begin(account, hashes.hash_key(token))

    def sign_out(self, key: str) -> None:
        account = self.of_session(key)
        with self._store.writing() as connection:
            accounts.end_session(connection, hashes.hash_key(key))
            if account:
                audit.record(connection, account.name, "signed out")

    def note_guessing(self, name: str, address: str) -> None:
        """A name that is no account's is left out, since it may be a mistyped password."""
        with self._store.writing() as connection:
            if found := accounts.named(connection, name.strip() or SHARED.name):
                audit.record(connection, found[0].name, "wrong passwords", f"from {address}")

    def _with_password(self, name: str, password: str) -> tuple[Account, str] | None:
        with self._store.reading() as view:
            found = accounts.named(view.connection, name.strip() or SHARED.name)
        if found and (found[0].kind == "token" or not self._takes(found[0])):
            found = None
        return found if hashes.is_password(password, found[1] if found else None) else None

    def _takes(self, account: Account) -> bool:
        return account.kind != "shared" or self.has_shared_password

    def _begin(self, account: Account, secret_hash: str) -> str:
        key = secrets.token_urlsafe(32)
        with self._store.writing() as connection:
            lasts_s = _SESSION_S[account.kind]
            accounts.begin_session(connection, hashes.hash_key(key), secret_hash, lasts_s)
            audit.record(connection, account.name, "signed in")
        return key

    def _adopt(self, password: str) -> None:
        if not self.is_password(SHARED.name, password):
            password_hash = hashes.hash_password(password)
            with self._store.writing() as connection:
                accounts.remove(connection, SHARED)
                accounts.add(connection, SHARED, password_hash)
