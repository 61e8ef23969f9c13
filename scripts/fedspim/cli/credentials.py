"""Create and revoke credentials: the CA certificate, the server's certificate and the users' secrets."""

import ipaddress
import re
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from fedspim.core.errors import FedspimError
from fedspim.core.files import write_atomically
from fedspim.server.admission import ServerCredentials
from fedspim.storage.credentials import (
    TLS_FILE,
    USERS_DIRECTORY,
    USERS_FILE,
    AdmittedUsers,
    CredentialFile,
    ServerTls,
    UserCredential,
    hash_secret,
    read_credential_file,
)

_VALIDITY = timedelta(days=3650)
_MAX_CLOCK_SKEW = timedelta(days=1)
_PRIVATE_MODE = 0o600
_PUBLIC_MODE = 0o644
_CA_KEY_USAGE = x509.KeyUsage(
    key_cert_sign=True,
    **dict.fromkeys(("digital_signature", "content_commitment", "key_encipherment", "data_encipherment"), False),
    **dict.fromkeys(("key_agreement", "crl_sign", "encipher_only", "decipher_only"), False),
)


def create_credentials(directory: Path, hosts: Sequence[str], user_count: int) -> None:
    """Fill the new or empty `directory` with a certificate for `hosts`, and secrets for `user_count` users."""
    tls = _create_tls([_parse_subject_name(host) for host in hosts])
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(directory.iterdir()):
        raise FedspimError(f"{directory} is not empty, and credentials are never overwritten")
    (directory / USERS_DIRECTORY).mkdir(mode=0o700)
    # A container's unprivileged user reads the digests, so their directory is public. The key file is private.
    (directory / TLS_FILE).parent.mkdir()
    (directory / TLS_FILE).parent.chmod(0o755)
    _write_json(directory / TLS_FILE, tls, _PRIVATE_MODE)
    digests = {user: _write_user_credential(directory, user, tls) for user in range(user_count)}
    _write_json(directory / USERS_FILE, AdmittedUsers(digests=digests), _PUBLIC_MODE)


def create_ephemeral_credentials(host: str, user_count: int) -> tuple[ServerCredentials, list[UserCredential]]:
    """Return credentials for one run on this machine. They exist only in memory."""
    tls = _create_tls([_parse_subject_name(host)])
    credentials = [_create_user_credential(user, tls) for user in range(user_count)]
    digests = {credential.user: hash_secret(credential.secret) for credential in credentials}
    return ServerCredentials(tls, digests), credentials


def issue_credential(directory: Path, user: int) -> Path:
    """Create a secret for a new or revoked `user`, and return the path of its file."""
    digests = read_credential_file(directory / USERS_FILE, AdmittedUsers).digests
    if user in digests:
        raise FedspimError(f"user {user} has a credential: revoke it first")
    (directory / USERS_DIRECTORY).mkdir(mode=0o700, exist_ok=True)
    digests[user] = _write_user_credential(directory, user, read_credential_file(directory / TLS_FILE, ServerTls))
    _write_json(directory / USERS_FILE, AdmittedUsers(digests=digests), _PUBLIC_MODE)
    return _get_credential_path(directory, user)


def revoke_credential(directory: Path, user: int) -> None:
    """Remove the digest and the credential file of `user`."""
    digests = read_credential_file(directory / USERS_FILE, AdmittedUsers).digests
    if digests.pop(user, None) is None:
        raise FedspimError(f"user {user} has no credential in {directory}")
    _write_json(directory / USERS_FILE, AdmittedUsers(digests=digests), _PUBLIC_MODE)
    # A client that reads all files in users/ must not select the revoked one.
    _get_credential_path(directory, user).unlink(missing_ok=True)


def _get_credential_path(directory: Path, user: int) -> Path:
    return directory / USERS_DIRECTORY / f"user-{user}.json"


def _create_user_credential(user: int, tls: ServerTls) -> UserCredential:
    return UserCredential(user=user, secret=secrets.token_urlsafe(32), ca_certificate=tls.ca_certificate)


def _write_user_credential(directory: Path, user: int, tls: ServerTls) -> str:
    credential = _create_user_credential(user, tls)
    _write_json(_get_credential_path(directory, user), credential, _PRIVATE_MODE)
    return hash_secret(credential.secret)


def _write_json(path: Path, content: CredentialFile, mode: int) -> None:
    with write_atomically(path, mode) as file:
        file.write(content.model_dump_json(indent=2).encode() + b"\n")


def _parse_subject_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]*", host):
            raise FedspimError(f"--host takes one name or IP address, with no port, not {host!r}") from None
        return x509.DNSName(host)


def _create_tls(names: Sequence[x509.GeneralName]) -> ServerTls:
    """Create a CA and a server certificate for `names`. The CA's key is discarded, so it can sign no other."""
    ca_key = ec.generate_private_key(ec.SECP256R1())
    server_key = ec.generate_private_key(ec.SECP256R1())
    ca_name = x509.Name.from_rfc4514_string(f"CN=fedspim CA {secrets.token_hex(4)}")

    def issue_certificate(subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> str:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            ca_name, subject, key.public_key(), x509.random_serial_number(), now - _MAX_CLOCK_SKEW, now + _VALIDITY
        )
        for extension in (
            x509.BasicConstraints(ca=key is ca_key, path_length=None),
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
            *extensions,
        ):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()

    return ServerTls(
        ca_certificate=issue_certificate(ca_name, ca_key, _CA_KEY_USAGE),
        certificate=issue_certificate(
            x509.Name.from_rfc4514_string("CN=fedspim base station"),
            server_key,
            x509.SubjectAlternativeName(names),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        ),
        private_key=server_key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ).decode(),
    )
