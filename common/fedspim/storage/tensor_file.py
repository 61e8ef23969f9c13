"""Read a safetensors file through its bytes, since the library's reader opens only UTF-8 paths."""

import json
from pathlib import Path

from safetensors.torch import load
from torch import Tensor

HEADER_START = 8  # The header is JSON, and the bytes before it give its length.


def get_header_end(content: bytes) -> int:
    """Return the offset of the tensor data in a file that starts with `content`."""
    return HEADER_START + int.from_bytes(content[:HEADER_START], "little")


def read_tensor_file(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the tensors and the metadata. Raise `SafetensorError` or `ValueError` if the file is not valid."""
    with path.open("rb") as file:
        header_end = get_header_end(file.read(HEADER_START))
        if header_end > path.stat().st_size:  # Do not read a file of another format, which may be huge.
            raise ValueError("it has no safetensors header")
        file.seek(0)
        content = file.read()
    tensors = load(content)
    return tensors, json.loads(content[HEADER_START:header_end]).get("__metadata__") or {}
