"""Route log messages to the terminal."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

# Python decodes each byte of a path that is not UTF-8 to a lone surrogate at this offset (PEP 383).
_SURROGATE_OFFSET = 0xDC00
_UNDECODABLE_BYTE = re.compile("[\udc80-\udcff]")


def escape_undecodable(text: str) -> str:
    r"""Replace each byte of a path that is not UTF-8 by an escape such as \xe9, so that `text` can be encoded."""
    return _UNDECODABLE_BYTE.sub(lambda match: f"\\x{ord(match[0]) - _SURROGATE_OFFSET:02x}", text)


def is_utf8(text: str) -> bool:
    """Return whether `text` has no undecodable path bytes."""
    return _UNDECODABLE_BYTE.search(text) is None


class _StdoutHandler(logging.Handler):
    """Unlike `StreamHandler`, it lets a write error such as a broken pipe end the command."""

    def emit(self, record: logging.LogRecord) -> None:
        # One write, since other processes share the stream.
        print(f"{escape_undecodable(self.format(record))}\n", end="", flush=True)


def configure_logging(level: int = logging.INFO) -> None:
    """Print the package's log messages of at least `level` to standard output. Only commands call this."""
    logger = logging.getLogger("fedspim")
    logger.handlers = [_StdoutHandler()]
    logger.propagate = False
    logger.setLevel(level)


@contextmanager
def suppress_logging() -> Iterator[None]:
    """Drop informational messages, for work that repeats what has been reported already."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.INFO)
    try:
        yield
    finally:
        logging.disable(previous_level)
