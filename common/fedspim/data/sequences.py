"""Group the rows of a table into clients and sequences by their labels, and sort each sequence by time."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedspim.core.errors import FedspimError
from fedspim.data.column_names import SEQUENCE_ROLES, TIME_ROLES, Role, find_role
from fedspim.data.csv_reader import parse_numbers
from fedspim.data.file_sets import get_natural_key

logger = logging.getLogger(__name__)

Labels = Mapping[str, NDArray[Any]]  # [n] each, by the name of the column or the variable.
RowIndices = NDArray[np.intp]
# If more rows than this repeat a time of their sequence, the time is a counter that restarts, or is too coarse.
_MAX_REPEATED_TIME_FRACTION = 0.1


class Grouping(NamedTuple):
    sequences: list[RowIndices]  # In order of first appearance, each in time order.
    clients: list[int] | None  # The client of each sequence, if the labels name clients.
    is_labelled: bool  # If not, each of `sequences` holds all rows of a client, or of the table.


def find_sequences(labels: Labels, row_count: int) -> Grouping:
    """Group the rows by client, by sequence, and by the ids of users if those repeat."""
    clients = next((_encode_clients(values) for _, values in _iter_labels(labels, Role.CLIENT)), None)
    codes = np.zeros(row_count, np.intp) if clients is None else clients
    is_labelled = False
    for name, values in _iter_labels(labels, *SEQUENCE_ROLES, Role.USER, Role.ID):
        role = find_role(name)
        refined = _encode(codes * row_count + _encode(values))
        count = refined.max() + 1
        subdivides = codes.max() + 1 < count < row_count
        has_long_groups = subdivides and 2 * count <= row_count  # Unlike a row counter.
        if is_labelled:  # Sequence numbers may restart for each run or user.
            applies = has_long_groups and role is not Role.ID
        else:
            applies = subdivides if role is Role.USER else has_long_groups or role is not Role.ID
        if applies:
            codes = refined
            is_labelled = True
    sequences = group_rows(codes, _find_time_order(labels, codes))
    return Grouping(sequences, None if clients is None else [int(clients[rows[0]]) for rows in sequences], is_labelled)


def group_rows(labels: NDArray[Any], order: RowIndices | None = None) -> list[RowIndices]:
    """Return the rows of each label, in order of first appearance. Within a group, the rows follow `order`."""
    order = np.arange(len(labels)) if order is None else order
    _, first_rows, codes = np.unique(labels, return_index=True, return_inverse=True)
    keys = first_rows[codes][order]
    positions = np.argsort(keys, kind="stable")
    return np.split(order[positions], np.flatnonzero(np.diff(keys[positions])) + 1)


def _iter_labels(labels: Labels, *roles: Role) -> Iterator[tuple[str, NDArray[Any]]]:
    roles_by_name = {name: find_role(name) for name in labels}
    return ((name, labels[name]) for role in roles for name in labels if roles_by_name[name] is role)


def _encode(values: NDArray[Any]) -> RowIndices:
    return np.unique(values, return_inverse=True)[1]


def _encode_clients(values: NDArray[Any]) -> RowIndices:
    """Number the clients in the natural order of their labels, as the files of a directory are."""
    names, codes = np.unique(values, return_inverse=True)
    order = sorted(range(len(names)), key=lambda index: get_natural_key(str(names[index])))
    return np.argsort(order)[codes]


def _find_time_order(labels: Labels, codes: RowIndices) -> RowIndices | None:
    """Return the rows sorted by sequence and time, or None if no time defines their order."""
    keys: list[NDArray[Any]] = [codes]
    for name, values in _iter_labels(labels, *TIME_ROLES):
        if (times := _parse_times(values)) is None:
            logger.warning(f"Not every {name!r} is a number or an ISO 8601 time, so the rows keep the file's order.")
            return None
        keys.append(times)
    order = np.lexsort(keys[::-1])
    is_repeated = np.all([key[order[1:]] == key[order[:-1]] for key in keys], axis=0)
    return order if is_repeated.sum() <= _MAX_REPEATED_TIME_FRACTION * len(codes) else None


def _parse_times(values: NDArray[Any]) -> NDArray[Any] | None:
    if values.dtype.kind != "U":
        return None if np.isnan(values).any() else values
    texts: list[str] = values.tolist()
    with suppress(FedspimError):
        return parse_numbers("\n".join(texts), ",", str)
    for date in ("", "1970-01-01T"):  # The second makes a time of day parsable.
        with suppress(ValueError):
            times = (datetime.fromisoformat(date + text) for text in texts)
            return np.array([time.replace(tzinfo=time.tzinfo or UTC).timestamp() for time in times])
    return None
