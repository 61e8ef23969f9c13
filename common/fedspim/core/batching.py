"""Split work into batches of bounded size."""

from collections.abc import Iterator


def iter_batches(count: int, batch_size: int) -> Iterator[slice]:
    """Yield consecutive slices that cover `range(count)`, each of at most `batch_size` items and at least one."""
    batch_size = max(1, batch_size)
    for start in range(0, count, batch_size):
        yield slice(start, min(start + batch_size, count))
