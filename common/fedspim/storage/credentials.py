"""The format of a credentials directory, and its readers.

DIR/server/tls.json     the certificates and the server's private key
DIR/server/users.json   the digest of each admitted user's secret
DIR/users/user-N.json   one user's secret, and the CA certificate that it trusts
"""

import hashlib
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from fedspim.core.errors import FedspimError
from fedspim.core.versions import CREDENTIALS_FORMAT_VERSION
from fedspim.storage.migrations import read_format_version

TLS_FILE = Path("server/tls.json")
USERS_FILE = Path("server/users.json")
USERS_DIRECTORY = Path("users")


class CredentialFile(BaseModel):
    """The base of the JSON files in a credentials directory."""

    format_version: int = CREDENTIALS_FORMAT_VERSION


class ServerTls(CredentialFile):
    """tls.json. All values are PEM text."""

    ca_certificate: str
    certificate: str
    private_key: str = Field(repr=False)


class AdmittedUsers(CredentialFile):
    """users.json: the digest of each secret, by user index."""

    digests: dict[int, str]


class UserCredential(CredentialFile):
    """user-N.json."""

    user: int
    secret: str = Field(repr=False)
    ca_certificate: str


def hash_secret(secret: str) -> str:
    """Return the SHA-256 digest of `secret`. A secret has 256 random bits, so it needs no salt or slow hash."""
    return hashlib.sha256(secret.encode()).hexdigest()


def read_credential_file[F: CredentialFile](path: Path, file_type: type[F]) -> F:
    """Parse `path` as `file_type`, after checking its format version."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        read_format_version(CredentialFile.model_validate_json(text).model_dump(), path, CREDENTIALS_FORMAT_VERSION)
        return file_type.model_validate_json(text)
    except ValidationError, UnicodeDecodeError:
        # The original error quotes the file, including its secret.
        raise FedspimError(f"{path} is damaged, or is another type of credential file") from None


def read_credentials(path: Path) -> list[UserCredential]:
    """Read one user's file, or all in a directory by user index. The server assigns the first index that is free."""
    files = sorted(path.glob("user-*.json"), key=lambda file: (len(file.name), file)) if path.is_dir() else [path]
    if not files:
        raise FedspimError(f"{path} contains no user-N.json credential")
    credentials = [read_credential_file(file, UserCredential) for file in files]
    if len({credential.ca_certificate for credential in credentials}) > 1:
        raise FedspimError(f"{path} mixes credentials for different base stations: keep those for one")
    return credentials
