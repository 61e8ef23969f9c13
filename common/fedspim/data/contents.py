"""Select the channels in a file, independently of the settings: a list of paths, or an array of matrices."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedspim.config.source import DataSource
from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_CHANNELS
from fedspim.data.column_names import SEQUENCE_ROLES, find_role
from fedspim.data.containers import ARRAY_SUFFIXES, prefix_errors
from fedspim.data.csv_reader import CSV_SUFFIXES
from fedspim.data.digests import hash_arrays, hash_values
from fedspim.data.file_sets import has_link, is_one_dataset, open_dataset, read_scalar, read_scenario_carrier
from fedspim.data.insite import INSITE_SUFFIX, read_insite_paths
from fedspim.data.layout import Layout
from fedspim.data.lazy_array import LazyArray, format_shapes, join_parts_on_axis, normalize_variable
from fedspim.data.path_csv import read_path_csv
from fedspim.data.path_list import CHANNEL_COLUMN, MAX_LISTED_PATHS, PathList, build_path_list, normalize_column_name
from fedspim.data.ray_tracer_formats import (
    SionnaPaths,
    find_path_columns,
    find_sionna_paths,
    get_nyusim_axes,
    is_nyusim,
)
from fedspim.radio.arrays import Real

SUFFIXES = (*ARRAY_SUFFIXES, *CSV_SUFFIXES, INSITE_SUFFIX)
_SAVE_ADVICE = "Save the channels as one complex array (n, N_R, N_T), with np.save or MATLAB's save"
BLOCK_ENTRIES = 2**20
_COORDINATE_NAMES = ("position", "positions", "rx_pos")
_PICKLE_WARNING = "It is a pickle, and loading one can run code."
_CONVERSION_ADVICE = {
    (".pt", ".pth"): f"{_PICKLE_WARNING} Convert a PyTorch tensor with np.save(FILE, H.numpy())",
    (".pkl", ".pickle", ".p"): f"{_PICKLE_WARNING} {_SAVE_ADVICE}",
    (".xlsx", ".xls", ".ods"): "It is a spreadsheet. Save its list of paths or its table of powers as CSV",
    (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"): "It is an archive. Unpack it first",
}


@dataclass(frozen=True)
class Matrices:
    array: LazyArray
    axes: str | None = None  # If the tool that wrote the array fixes them.


@dataclass(frozen=True)
class Contents:
    """The channels of a file as it stores them, with its metadata."""

    channels: PathList | Matrices
    carrier_hz: float | None = None  # If the file states it.
    coordinates: LazyArray | None = None  # [n, 2 or 3], in metres
    sionna: SionnaPaths | None = None
    sequence_labels: LazyArray | None = None  # [n]

    @property
    def is_passband(self) -> bool:
        return bool(self.sionna and self.sionna.is_passband)

    @property
    def rx_port_count(self) -> int:
        """The number of consecutive channels of a path list that are the rows of one matrix, such as polarizations."""
        return self.sionna.antennas[0] if self.sionna else 1

    def hash_details(self) -> str | None:
        """Hash what determines the channels besides the matrices, or the gains and angles. None if nothing does."""
        if isinstance(self.channels, PathList):
            return hash_values(self.channels.details_digest, self.carrier_hz, self.rx_port_count, self.is_passband)
        if self.sionna:
            delays = self.sionna.get_delays()
            delay_digest = hash_lazy_array(delays) if delays and delays.kind == "f" else None
            return hash_values(hash_lazy_array(self.channels.array), delay_digest, self.is_passband and self.carrier_hz)
        return None

    def hash_all(self) -> str:
        """Hash the channels as they are stored. For plain matrices that equals `hash_lazy_array` of the array."""
        digest = self.channels.digest if isinstance(self.channels, PathList) else hash_lazy_array(self.channels.array)
        details = self.hash_details()
        return hash_values(digest, details) if details else digest

    def read_coordinates(self, count: int) -> Real | None:
        """Return x and y [count, 2] in metres, if the file has them for `count` receivers."""
        if self.coordinates and self.coordinates.kind in "fiu" and self.coordinates.shape in ((count, 2), (count, 3)):
            return np.asarray(self.coordinates.read_all()[:, :2], dtype=float)
        return None

    def read_sequence_labels(self, count: int) -> NDArray[Any] | None:
        """Return the sequence [count] of each receiver, if the file has them for `count` receivers."""
        labels = self.sequence_labels
        if labels and labels.kind in "fiuSU" and math.prod(labels.shape) == count:
            return labels.read_all().ravel()
        return None


def hash_lazy_array(array: LazyArray) -> str:
    """Hash an array's entries, a block at a time, and its axes longer than 1."""
    blocks = Layout.from_roles(array.shape, {}).iter_blocks(array, BLOCK_ENTRIES)
    return hash_values(hash_arrays(blocks), [length for length in array.shape if length > 1])


@contextmanager
def open_contents(source: DataSource, is_truth: bool = False) -> Iterator[Contents]:
    """Open `source`. If `is_truth`, `source.variable` is that of the estimates, and applies only if it exists here."""
    path = source.path
    suffix = path.suffix.lower()
    if not is_one_dataset(path) and (path.is_dir() or suffix not in SUFFIXES):
        path.stat()  # Raises if the file is missing.
        raise FedspimError(
            f"{path} is not a file of channels: those end in {', '.join(SUFFIXES)}. {_get_conversion_advice(path)}"
        )
    if source.unit or source.has_header is not None:
        path.stat()
        option = "--unit" if source.unit else "--header" if source.has_header else "--no-header"
        raise FedspimError(f"{option} applies to a table of powers, but {path} is read as a file of channels")
    with ExitStack() as resources:
        with prefix_errors(path):
            variable = source.variable
            if path.is_dir() or suffix in ARRAY_SUFFIXES:
                if is_truth and path.is_dir() and not has_link(path, variable or ""):
                    variable = None
                arrays = open_dataset(path, variable, resources, source.legacy_reading)
                if is_truth and not path.is_dir() and normalize_variable(variable) not in arrays:
                    variable = None
                contents = _select_contents(arrays, variable, source, resources)
            else:
                contents = _read_text_file(path, None if is_truth else variable, source.legacy_reading)
        yield contents


def holds_channels(arrays: Mapping[str, LazyArray]) -> bool:
    """Return whether any of `arrays` is complex, has an axis of real and imaginary parts, or belongs to a path list."""
    return any(array.kind == "c" or _has_parts_axis(array) for array in arrays.values()) or any(
        find_sionna_paths(fields, legacy=False) or find_path_columns(fields, None)
        for fields in _group_by_struct(arrays).values()
    )


def _group_by_struct(arrays: Mapping[str, LazyArray]) -> dict[str, dict[str, LazyArray]]:
    structs: dict[str, dict[str, LazyArray]] = defaultdict(dict)
    for name, array in arrays.items():
        struct, _, field = name.rpartition("/")
        structs[struct][field] = array
    return structs


def _get_conversion_advice(path: Path) -> str:
    if path.is_dir():
        return "It is a directory that is not a DeepMIMO scenario. Name one of its files"
    advice = (advice for suffixes, advice in _CONVERSION_ADVICE.items() if path.suffix.lower() in suffixes)
    return next(advice, f"{_SAVE_ADVICE}, or paths as CSV")


def _read_text_file(path: Path, variable: str | None, legacy: bool) -> Contents:
    if normalize_column_name(variable or "gain") != "gain":
        raise FedspimError("is a list of paths, so --variable does not apply")
    if path.suffix.lower() in CSV_SUFFIXES:
        return Contents(read_path_csv(path, legacy))
    paths, coordinates = read_insite_paths(path)
    return Contents(paths, coordinates=LazyArray.from_array(coordinates))


def _select_contents(
    arrays: dict[str, LazyArray], variable: str | None, source: DataSource, resources: ExitStack
) -> Contents:
    legacy = source.legacy_reading
    structs = _group_by_struct(arrays)
    sionna = {struct: find_sionna_paths(fields, legacy) for struct, fields in structs.items()}
    lists = {struct: columns for struct in structs if (columns := find_path_columns(structs[struct], sionna[struct]))}

    candidates = dict(arrays)
    for struct, fields in structs.items():
        prefix = f"{struct}/".lstrip("/")
        if sionna[struct] and struct in lists:
            del candidates[f"{prefix}a"]
        elif paths := sionna[struct]:
            candidates[f"{prefix}a"] = paths.coefficients
        if is_nyusim(fields) and variable is None:
            del candidates[f"{prefix}H"]  # H_ensemble is its sum.
    name = _select_name(candidates, {struct: columns.arrays for struct, columns in lists.items()}, variable, arrays)

    list_name = "" if name == "gain" and name not in lists else name
    struct, _, field = name.rpartition("/")
    if name and list_name in lists:
        struct = list_name
        contents = Contents(_read_path_arrays(*lists[struct]), sionna=sionna[struct])
    elif field == "a" and (paths := sionna[struct]):
        contents = Contents(Matrices(paths.coefficients, paths.axes), sionna=paths)
    else:
        array = arrays[name] if arrays[name].kind == "c" else join_parts_on_axis(arrays[name], -1)
        if array.is_ragged and not (field == "H" and is_nyusim(structs[struct])):
            raise FedspimError(
                f"holds cells of different sizes in {field}: save those of one size, or a file for each user"
            )
        contents = Contents(Matrices(array, None if legacy else get_nyusim_axes(field, structs[struct])))

    metadata = structs[""] | ({} if legacy else structs[struct])
    carrier_hz = read_scalar(metadata, ["frequency_hz"])
    is_deepmimo = isinstance(contents.channels, PathList) and not contents.channels.centered_phase
    if is_deepmimo and carrier_hz is None and not legacy:
        carrier_hz = read_scenario_carrier(source.path, resources)
    if contents.is_passband and not (carrier_hz and contents.sionna and contents.sionna.get_delays()):
        raise FedspimError(
            "has `a` with no axis of times, like Sionna's paths.a, which lacks the carrier's phase: save "
            '`a, tau = paths.cir(out_type="numpy")` with all their axes, or add `tau` and `frequency_hz`'
        )
    coordinates = next(filter(None, map(metadata.get, _COORDINATE_NAMES)), None)
    labels = next((array for key, array in metadata.items() if find_role(key) in SEQUENCE_ROLES), None)
    return replace(contents, carrier_hz=carrier_hz, coordinates=coordinates, sequence_labels=labels)


def _select_name(
    candidates: Mapping[str, LazyArray],
    lists: Mapping[str, Mapping[str, LazyArray]],
    variable: str | None,
    arrays: Mapping[str, LazyArray],
) -> str:
    """Return the name of one of `candidates`, or of the struct of one of `lists`, which is `gain` at the top level."""
    columns = [column for table in lists.values() for column in table.values()]
    column_ids = set(map(id, columns))
    others = {name: array for name, array in candidates.items() if id(array) not in column_ids}
    others = {name: array for name, array in others.items() if math.prod(array.shape) > 1}
    matrices = {name: array for name, array in others.items() if array.kind == "c"}
    choices = {struct or "gain": next(iter(table.values())) for struct, table in lists.items()}
    if matrices and variable is None and all(column.kind != "c" for column in columns):
        choices = {}  # Real powers and angles beside matrices are only their metadata.
    choices |= matrices
    if variable is not None or not choices:
        choices |= {name: array for name, array in others.items() if _has_parts_axis(array)}

    if variable is not None:
        key = normalize_variable(variable)
        choices = {
            name: array
            for name, array in choices.items()
            if key == name.replace(".", "/") or (name not in others and key in _list_aliases(name, arrays))
        }
        if not choices and key not in arrays:
            raise FedspimError(f"has no variable {variable!r}: it holds {format_shapes(arrays)}")
    if not choices:
        raise FedspimError(
            f"holds {format_shapes(arrays)}, but channels are complex numbers, and not real, empty, text or pickled "
            f"objects. {_SAVE_ADVICE}. docs/data.md lists the names for a list of paths"
        )
    if len(choices) > 1:
        raise FedspimError(f"holds several sets of channels, so choose one with --variable: {format_shapes(choices)}")
    return next(iter(choices))


def _list_aliases(list_name: str, arrays: Mapping[str, LazyArray]) -> list[str]:
    """A path list is also selected by its gains, which Sionna names `a`."""
    sionna_name = "a" if list_name == "gain" else f"{list_name}/a"
    return [f"{list_name}/gain", *[sionna_name] * (sionna_name in arrays)]


def _has_parts_axis(array: LazyArray) -> bool:
    return array.kind in "fi" and len(array.shape) > 2 and array.shape[-1] == 2


def _read_path_arrays(columns: Mapping[str, LazyArray], centered_phase: bool) -> PathList:
    for column in columns.values():
        has_row_per_channel = CHANNEL_COLUMN not in columns and len(column.shape) > 1
        if math.prod(column.shape) > MAX_LISTED_PATHS or (has_row_per_channel and column.shape[0] > MAX_CHANNELS):
            raise FedspimError(
                f"has paths in an array of shape {column.shape}, past the limit of {MAX_LISTED_PATHS:,} paths and "
                f"{MAX_CHANNELS:,} channels"
            )
    arrays = {
        name: _drop_inner_unit_axes(column.read_all()) for name, column in columns.items() if name != CHANNEL_COLUMN
    }
    shape = next(iter(arrays.values())).shape
    if CHANNEL_COLUMN in columns:
        labels = columns[CHANNEL_COLUMN].read_all().ravel()
        if len(labels) == math.prod(shape):
            labels = labels.reshape(shape)
        elif len(shape) == 2 and len(labels) == shape[0]:  # One label for each row.
            labels = np.broadcast_to(labels[:, None], shape)
        arrays[CHANNEL_COLUMN] = labels
    return build_path_list(
        arrays, lambda index: f"at index {list(map(int, np.unravel_index(index, shape)))}", centered_phase
    )


def _drop_inner_unit_axes(column: NDArray[np.generic]) -> NDArray[np.generic]:
    """Remove the axes of length 1 that Sionna has for antennas and times."""
    lengths = [length for length in column.shape[1:] if length != 1]
    return column.reshape(len(column), *(lengths or [1])) if column.ndim > 2 else column
