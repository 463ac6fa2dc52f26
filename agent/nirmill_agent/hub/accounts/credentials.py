"""Hashes of passwords, tokens and session keys."""

import hashlib
import unicodedata

import argon2

from nirmill_drivers.errors import InputError

MIN_PASSWORD_LENGTH = 8
MAX_PASSWORD_LENGTH = 1024

_hasher = argon2.PasswordHasher()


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
