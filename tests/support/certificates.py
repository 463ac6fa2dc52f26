"""Certificate authorities that exist for one test."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Authority:
    def __init__(self, folder, name="authority"):
        self._folder = folder
        self._name = name
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.file = self._sign(name, self._key, x509.BasicConstraints(True, None), days_left=30)

    def issue(self, name, address="127.0.0.1", days_left=30):
        """Return the files of a certificate and its key. ``name`` is the account it stands for."""
        key = ec.generate_private_key(ec.SECP256R1())
        valid_for = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
        certificate = self._sign(name, key, valid_for, days_left)
        key_file = certificate.with_suffix(".key")
        pem, layout = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        key_file.write_bytes(key.private_bytes(pem, layout, serialization.NoEncryption()))
        return certificate, key_file

    def _sign(self, name, key, extension, days_left):
        now, serial = datetime.now(UTC), x509.random_serial_number()
        certificate = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string(f"CN={self._name}"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=serial,
            not_valid_before=now - timedelta(days=30),
            not_valid_after=now + timedelta(days=days_left),
        ).add_extension(extension, critical=False)
        file = self._folder / f"{name}-{serial % 10**8}.crt"
        signed = certificate.sign(self._key, hashes.SHA256())
        file.write_bytes(signed.public_bytes(serialization.Encoding.PEM))
        return file
