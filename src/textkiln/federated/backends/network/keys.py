"""Keys and certificates as PEM text, made by the cryptography library."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address, IPv6Address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_VALID = timedelta(days=825)  # The longest that Apple's systems accept.
_PEM = serialization.Encoding.PEM


def new_pair() -> tuple[str, str]:
    key = ec.generate_private_key(ec.SECP256R1())
    return _private_text(key), public_text(key)


def load_private(text: str) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(text.encode(), None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("its key is of the wrong kind")
    return key


def public_text(key: ec.EllipticCurvePrivateKey) -> str:
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_key().public_bytes(_PEM, form).decode()


def trusting(authority: str) -> ssl.SSLContext:
    """A client's TLS settings that accept this authority and no other."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_verify_locations(cadata=authority)
    return context


def certify(host: str | IPv4Address | IPv6Address) -> tuple[str, str, str]:
    """An authority's certificate, the host's certificate, and the host's key.

    The authority's key is not kept, so it can never vouch for anyone else.
    """
    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer, subject = (
        x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"textkiln {role}")])
        for role in ("federation", "coordinator")
    )
    now = datetime.now(UTC) - timedelta(days=1)

    def issue(
        name: x509.Name, holder: ec.EllipticCurvePrivateKey, *more: x509.ExtensionType
    ) -> str:
        serial, public = x509.random_serial_number(), holder.public_key()
        draft = x509.CertificateBuilder(issuer, name, public, serial, now, now + _VALID)
        draft = draft.add_extension(x509.BasicConstraints(holder is signer, None), critical=True)
        for extension in more:
            draft = draft.add_extension(extension, critical=False)
        return draft.sign(signer, hashes.SHA256()).public_bytes(_PEM).decode()

    place = x509.DNSName(host) if isinstance(host, str) else x509.IPAddress(host)
    use = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    certificate = issue(subject, key, x509.SubjectAlternativeName([place]), use)
    return issue(issuer, signer), certificate, _private_text(key)


def _private_text(key: ec.EllipticCurvePrivateKey) -> str:
    form = serialization.PrivateFormat.PKCS8
    return key.private_bytes(_PEM, form, serialization.NoEncryption()).decode()
