"""The versions of the stored formats and of the network protocol."""

from importlib.metadata import version

FORMAT_VERSION = 4  # Of run directories, models and checkpoints. Every earlier format is still readable.
CREDENTIALS_FORMAT_VERSION = 1
PROTOCOL_VERSION = 4


def get_version_metadata() -> dict[str, int | str]:
    """Return the version fields of a stored file."""
    return {"format_version": FORMAT_VERSION, "fedspim_version": version("fedspim")}
