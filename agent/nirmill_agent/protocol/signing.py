"""Ed25519 keys in PEM files, and the signature on a push."""

import os
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from nirmill_agent.files import require_writable
from nirmill_agent.protocol.commands import Manifest
from nirmill_agent.protocol.verification import MAX_KEY_BYTES, PURPOSE
from nirmill_agent.protocol.wire import encode
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError


def create_key(path: Path) -> Path:
    """Write a private key that only its owner can read; return the path of its public half."""
    public_path = path.with_name(f"{path.stem if path.suffix == '.key' else path.name}.pub")
    for each in (path, public_path):
        require_writable(each)
        if os.path.lexists(each):
            raise InputError(
                "key_exists",
                "{each}: exists, and stations may depend on it; choose another name",
                each=each,
            )
    key = Ed25519PrivateKey.generate()
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()))
    public_path.write_bytes(
        key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    )
    return public_path


def read_private_key(path: Path) -> Ed25519PrivateKey:
    try:
        with path.open("rb") as file:
            key = pem.load_pem_private_key(file.read(MAX_KEY_BYTES), password=None)
    except OSError as error:
        raise InputError(
            "private_key_unreadable",
            "{path}: {cause}; give the key of nirmill keygen with {key_option}",
            path=path,
            cause=error.strerror,
            key_option=option("key"),
        ) from None
    except (UnsupportedAlgorithm, TypeError, ValueError):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(
            "not_a_private_key",
            "{path}: not a private key; give the one that nirmill keygen wrote",
            path=path,
        )
    return key


def sign(manifest: Manifest, key: Ed25519PrivateKey) -> dict[str, bytes]:
    """Return the arguments of the push command."""
    content = encode(manifest)
    return {"manifest": content, "signature": key.sign(PURPOSE + content)}
