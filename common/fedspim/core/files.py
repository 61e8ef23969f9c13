"""Atomic file writes."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL_FILE_PATTERN = ".*.partial"


@contextmanager
def write_atomically(path: Path, mode: int | None = None) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` on success, so a full disk or a kill leaves the old content."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        if mode is not None:
            temporary_path.touch(mode)
            temporary_path.chmod(mode)
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
        for stale_path in path.parent.glob(f".{glob.escape(path.name)}.[0-9]*.partial"):
            stale_path.unlink(missing_ok=True)  # Left by a process that was killed while it wrote this file.
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if temporary_path.exists():
            temporary_path.unlink()
