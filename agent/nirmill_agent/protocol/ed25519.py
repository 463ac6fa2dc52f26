"""The child process that reads a public key or checks a signature, from standard input."""

import sys
from contextlib import suppress

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key


def raw_key(pem: bytes) -> bytes:
    """Return the key's 32 bytes, or nothing if it is no Ed25519 public key."""
    with suppress(UnsupportedAlgorithm, ValueError):
        if isinstance(key := load_pem_public_key(pem), Ed25519PublicKey):
            return key.public_bytes_raw()
    return b""


def signer(content: bytes, signature: bytes, *keys: bytes) -> bytes:
    """Return the key that made the signature, or nothing."""
    for key in keys:
        with suppress(InvalidSignature):
            Ed25519PublicKey.from_public_bytes(key).verify(signature, content)
            return key
    return b""


if __name__ == "__main__":
    given, arguments = sys.stdin.buffer.read(), [*map(bytes.fromhex, sys.argv[1:])]
    sys.stdout.buffer.write(signer(given, *arguments) if arguments else raw_key(given))
