"""The station's side of a signature.

The cryptography library runs in a child process, because it would cost the daemon 8 MiB for good.
"""

import hashlib
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from nirmill_drivers.errors import InputError, NirmillError

#: Keeps a signature that the same key made for another purpose from counting as a push.
PURPOSE = b"nirmill push v1\n"
MAX_KEY_BYTES = 1 << 16

_SIGNATURE_BYTES = 64
_CHILD_S = 60


def read_public_key(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            key = _ask_child(file.read(MAX_KEY_BYTES))
    except OSError as error:
        raise InputError(
            "public_key_unreadable",
            "{path}: {cause}; check rollout.public_keys",
            path=path,
            cause=error.strerror,
        ) from None
    if not key:
        raise InputError(
            "not_a_public_key",
            "{path}: not a public key; rollout.public_keys needs the .pub file of nirmill keygen",
            path=path,
        )
    return key


def find_signer(content: bytes, signature: bytes, keys: Sequence[bytes]) -> str:
    """Return the fingerprint of the key that signed ``content``, or refuse it."""
    if not keys:
        raise InputError("no_public_keys", "this station accepts no push; set rollout.public_keys")
    is_well_formed = len(signature) == _SIGNATURE_BYTES
    signer = _ask_child(PURPOSE + content, signature, *keys) if is_well_formed else b""
    if signer not in keys:
        raise InputError(
            "signature_unknown", "the signature matches none of the station's rollout.public_keys"
        )
    return hashlib.sha256(signer).hexdigest()[:8]


def _ask_child(given: bytes, *arguments: bytes) -> bytes:
    command = [sys.executable, "-P", "-m", f"{__package__}.ed25519", *map(bytes.hex, arguments)]
    try:
        return subprocess.check_output(command, input=given, timeout=_CHILD_S)
    except subprocess.SubprocessError:
        raise NirmillError(
            "signature_unchecked", "a key or signature could not be checked; see the log"
        ) from None
