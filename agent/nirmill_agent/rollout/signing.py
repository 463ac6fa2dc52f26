"""Ed25519 keys in PEM files, and the signature on a push."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from nirmill_agent.messages import Manifest, PushCommand, decode, encode
from nirmill_agent.output import require_writable
from nirmill_drivers.errors import InputError

# Keeps a signature that the same key made for another purpose from counting as a push.
_PURPOSE = b"nirmill push v1\n"
_MAX_KEY_BYTES = 1 << 16


def create_key(path: Path) -> Path:
    """Write a private key that only its owner can read; return the path of its public half."""
    public_path = path.with_name(f"{path.stem if path.suffix == '.key' else path.name}.pub")
    for each in (path, public_path):
        require_writable(each)
        if os.path.lexists(each):
            raise InputError(f"{each}: exists, and stations may depend on it; choose another name")
    key = Ed25519PrivateKey.generate()
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()))
    public_path.write_bytes(
        key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    )
    return public_path


def read_private_key(path: Path) -> Ed25519PrivateKey:
    try:
        key = pem.load_pem_private_key(_read(path), password=None)
    except (UnsupportedAlgorithm, TypeError, ValueError):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(f"{path}: not a private key; give the one that nirmill keygen wrote")
    return key


def read_public_key(path: Path) -> Ed25519PublicKey:
    try:
        key = pem.load_pem_public_key(_read(path))
    except (UnsupportedAlgorithm, ValueError):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise InputError(
            f"{path}: not a public key; rollout.public_keys needs the .pub file of nirmill keygen"
        )
    return key


def fingerprint(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:8]


def sign(manifest: Manifest, key: Ed25519PrivateKey) -> dict[str, bytes]:
    """Return the arguments of the push command."""
    content = encode(manifest)
    return {"manifest": content, "signature": key.sign(_PURPOSE + content)}


def verify(command: PushCommand, key_files: Iterable[Path]) -> tuple[Manifest, str]:
    """Return the manifest and its key's fingerprint. Nothing is parsed before it verifies."""
    for key in map(read_public_key, key_files):
        try:
            key.verify(command["signature"], _PURPOSE + command["manifest"])
        except InvalidSignature:
            continue
        return decode(command["manifest"], Manifest), fingerprint(key)
    raise InputError("the signature matches none of the station's rollout.public_keys")


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MAX_KEY_BYTES)
