"""Hashes passwords, tokens and session keys, and slows guessing without locking any account."""

import asyncio
import hashlib
import time
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import argon2

from nirmill_drivers.errors import InputError

MIN_PASSWORD_LENGTH = 8
MAX_PASSWORD_LENGTH = 1024

_hasher = argon2.PasswordHasher()

_FIRST_PAUSE_S = 1.0
_LONGEST_PAUSE_S = 5.0
_TRIES_PER_STEP = 5
_FORGOTTEN_S = 900.0
_MOST_WAITING_FOR_A_NAME = 4
_MOST_WAITING_FROM_A_CLIENT = 32
# Each hash takes 64 MiB.
_HASHES_AT_ONCE = 2
_Key = TypeVar("_Key")


def hash_password(password: str) -> str:
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise InputError(
            "password_length",
            "a password needs at least {min_password_length} characters and at most "
            "{max_password_length:,}; this one has {n_password:,}",
            min_password_length=MIN_PASSWORD_LENGTH,
            max_password_length=MAX_PASSWORD_LENGTH,
            n_password=len(password),
        )
    return _hasher.hash(_bytes(password))


def is_password(guess: str, password_hash: str | None) -> bool:
    """Take as long without a hash as with one, so that the time reveals no account."""
    if password_hash is None:
        _hasher.hash(_bytes(guess))
        return False
    try:
        return _hasher.verify(password_hash, _bytes(guess))
    except argon2.exceptions.VerificationError:
        return False


def hash_key(key: str) -> str:
    """Tokens and session keys are long and random, so a quick hash protects them."""
    return hashlib.sha256(_bytes(key)).hexdigest()


def _bytes(secret: str) -> bytes:
    # Keyboards differ in how they compose a letter such as "ü".
    return unicodedata.normalize("NFKC", secret).encode(errors="replace")


class TooManyTriesError(InputError):
    def __init__(self) -> None:
        super().__init__(
            "too_many_tries", "too many passwords are being tried from here; wait a few seconds"
        )


@dataclass
class _Tries:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    waiting: int = 0
    wrong: int = 0
    last: float = field(default_factory=time.monotonic)


class Throttle:
    """Tries at one name from one client wait for each other, and each wrong one delays the next.

    So guessers delay only themselves: other names, and the same name from elsewhere, do not wait.
    """

    def __init__(self) -> None:
        self._tries: dict[tuple[str, str], _Tries] = {}
        self._hashing = asyncio.Semaphore(_HASHES_AT_ONCE)

    async def attempt(
        self, client: str, name: str, sign_in: Callable[[], _Key], report: Callable[[], None]
    ) -> _Key:
        """Run ``sign_in`` in its turn, and ``report`` once when the wrong tries add up."""
        self._forget_idle()
        tries = self._tries.get((client, name), _Tries())
        of_client = sum(it.waiting for (other, _), it in self._tries.items() if other == client)
        if of_client >= _MOST_WAITING_FROM_A_CLIENT or tries.waiting >= _MOST_WAITING_FOR_A_NAME:
            raise TooManyTriesError
        self._tries[client, name] = tries
        tries.waiting += 1
        try:
            async with tries.turn:
                async with self._hashing:
                    key = await asyncio.to_thread(sign_in)
                tries.wrong = 0 if key else tries.wrong + 1
                if tries.wrong == _TRIES_PER_STEP:
                    await asyncio.to_thread(report)
                if not key:
                    steps = 1 + tries.wrong // _TRIES_PER_STEP
                    await asyncio.sleep(min(steps * _FIRST_PAUSE_S, _LONGEST_PAUSE_S))
                return key
        finally:
            tries.waiting -= 1
            tries.last = time.monotonic()

    def _forget_idle(self) -> None:
        oldest = time.monotonic() - _FORGOTTEN_S
        self._tries = {
            key: tries for key, tries in self._tries.items() if tries.waiting or tries.last > oldest
        }
