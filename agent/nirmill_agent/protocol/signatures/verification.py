"""The station's side of a signature.

The arithmetic runs in a process of its own, because the cryptography library would cost the
daemon 8 MiB for good.
"""

import base64
import hashlib
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from nirmill_drivers.errors import InputError, NirmillError

#: Keeps a signature that the same key made for another purpose from counting as a push.
PURPOSE = b"nirmill push v1\n"
MAX_KEY_BYTES = 1 << 16

# Every Ed25519 public key in PEM starts with these characters (RFC 8410), and then its 32 bytes.
_PUBLIC_PEM = re.compile(rb"-----BEGIN PUBLIC KEY-----\s+MCowBQYDK2VwAyEA([A-Za-z0-9+/]{43}=)\s")
_SIGNATURE_BYTES = 64
_CHECK_S = 60


def read_public_key(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            found = _PUBLIC_PEM.search(file.read(MAX_KEY_BYTES))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check rollout.public_keys") from None
    if found is None:
        raise InputError(
            f"{path}: not a public key; rollout.public_keys needs the .pub file of nirmill keygen"
        )
    return base64.b64decode(found[1])


def find_signer(content: bytes, signature: bytes, keys: Sequence[bytes]) -> str:
    """Return the fingerprint of the key that signed ``content``, or refuse it."""
    if not keys:
        raise InputError("this station accepts no push; set rollout.public_keys")
    signer = b""
    if len(signature) == _SIGNATURE_BYTES:
        command = [sys.executable, "-P", "-m", __name__, *(key.hex() for key in keys)]
        try:
            signer = subprocess.check_output(command, input=signature + content, timeout=_CHECK_S)
        except subprocess.SubprocessError:
            raise NirmillError(
                "the signature could not be checked; see the station's log"
            ) from None
    if signer not in keys:
        raise InputError("the signature matches none of the station's rollout.public_keys")
    return hashlib.sha256(signer).hexdigest()[:8]


def _write_signer() -> None:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    signature, content = sys.stdin.buffer.read(_SIGNATURE_BYTES), sys.stdin.buffer.read()
    for key in map(bytes.fromhex, sys.argv[1:]):
        try:
            Ed25519PublicKey.from_public_bytes(key).verify(signature, PURPOSE + content)
        except InvalidSignature:
            continue
        sys.stdout.buffer.write(key)
        return


if __name__ == "__main__":
    _write_signer()
