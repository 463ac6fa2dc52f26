"""Signing in and out, and finding the account behind a session or token.

Nothing is cached: a session ends at once in every process when its row or its account is gone.
"""

import secrets

from nirmill_agent.hub.accounts import credentials
from nirmill_agent.hub.accounts.directory import LOCAL
from nirmill_agent.hub.store import accounts, audit
from nirmill_agent.hub.store.accounts import Account
from nirmill_agent.hub.store.database import Store

_DAY_S = 86400
# A screen on a wall has no keyboard, so it stays signed in as long as browsers keep a cookie.
LONGEST_SESSION_S = 400 * _DAY_S
_SESSION_S = {"person": 30 * _DAY_S, "token": LONGEST_SESSION_S}
_RESTORED = (
    "this hub was restored from a backup, so its accounts and tokens are shut out until they are "
    "confirmed on its computer, with: nirmill user confirm"
)


class Sessions:
    def __init__(self, store: Store, is_exposed: bool) -> None:
        self._store = store
        self._is_exposed = is_exposed

    def anonymous(self) -> Account | None:
        """The account of a caller without credentials, or None if such callers are refused."""
        with self._store.reading() as view:
            is_closed = self._is_exposed or accounts.is_sign_in_required(view.connection)
        return None if is_closed else LOCAL

    def has_people(self) -> bool:
        with self._store.reading() as view:
            return any(each.kind == "person" for each in accounts.every(view.connection))

    def restore_notice(self) -> str | None:
        """Say why the accounts of a restored backup cannot get in, while that is so."""
        with self._store.reading() as view:
            is_waiting = not all(each.confirmed for each in accounts.every(view.connection))
        return _RESTORED if is_waiting else None

    def of_token(self, token: str) -> Account | None:
        with self._store.reading() as view:
            account = accounts.with_secret(view.connection, credentials.hash_key(token))
        return account if account and account.confirmed else None

    def of_session(self, key: str) -> Account | None:
        with self._store.reading() as view:
            return accounts.in_session(view.connection, credentials.hash_key(key))

    def sign_in(self, name: str, password: str) -> str | None:
        """Return a new session's key if the password is right."""
        found = self._with_password(name, password)
        return self._begin(*found) if found else None

    def is_password(self, name: str, password: str) -> bool:
        return self._with_password(name, password) is not None

    def sign_in_display(self, token: str) -> str | None:
        """Only a viewer's token may stand in an address, where browsers and proxies keep it."""
        account = self.of_token(token)
        if account is None or account.may("operator"):
            return None
        return self._begin(account, credentials.hash_key(token))

    def sign_out(self, key: str) -> None:
        account = self.of_session(key)
        with self._store.writing() as connection:
            accounts.end_session(connection, credentials.hash_key(key))
            if account:
                audit.record(connection, account.name, "signed out")

    def note_guessing(self, name: str, address: str) -> None:
        """A name that is no account's is left out, since it may be a mistyped password."""
        with self._store.writing() as connection:
            if found := accounts.named(connection, name):
                audit.record(connection, found[0].name, "wrong passwords", f"from {address}")

    def _with_password(self, name: str, password: str) -> tuple[Account, str] | None:
        with self._store.reading() as view:
            found = accounts.named(view.connection, name)
        if found and (found[0].kind == "token" or not found[0].confirmed):
            found = None
        return found if credentials.is_password(password, found[1] if found else None) else None

    def _begin(self, account: Account, secret_hash: str) -> str:
        key = secrets.token_urlsafe(32)
        with self._store.writing() as connection:
            lasts_s = _SESSION_S[account.kind]
            accounts.begin_session(connection, credentials.hash_key(key), secret_hash, lasts_s)
            audit.record(connection, account.name, "signed in")
        return key
