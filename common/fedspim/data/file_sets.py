"""Datasets that span several files: DeepMIMO's scenarios, and real and imaginary parts in two files."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from fedspim.core.errors import FedspimError
from fedspim.data.containers import ARRAY_SUFFIXES, open_arrays, open_node
from fedspim.data.lazy_array import LazyArray, Node, flatten_tree, get_imaginary_name

# DeepMIMO 4 has a file for each quantity and link.
_QUANTITY_FILE = re.compile(
    r"(?P<quantity>power|phase|delay|ao[ad]_(?:az|el)|rx_pos)_(?P<link>t\d+_tx\d+_r\d+)\.(?:mat|npz|npy)"
)
# DeepMIMO 3 has a file for each base station and range of users.
_USERS_FILE = re.compile(r"(?P<link>BS\d+)_UE_(?P<first_user>\d+)-\d+\.mat")
_MAT_CARRIERS = ("carrier_freq", "rt_params/frequency")


def is_one_dataset(directory: Path) -> bool:
    """Return whether the files in `directory` form one dataset, and not one for each client."""
    return directory.is_dir() and bool(_list_links(directory) or _find_only_real_part(directory))


def has_link(directory: Path, variable: str) -> bool:
    """Return whether `variable` selects a link of the scenario in `directory`."""
    return _get_link(variable) in _list_links(directory)


def drop_imaginary_parts(files: Sequence[Path]) -> list[Path]:
    """Return `files` without those that are read together with their real part."""
    imaginary_paths = set(map(_get_imaginary_path, files))
    return [file for file in files if file not in imaginary_paths]


def open_dataset(path: Path, variable: str | None, resources: ExitStack, legacy: bool) -> dict[str, LazyArray]:
    """Return the arrays of a file, or of a directory that `is_one_dataset`. `variable` selects a scenario's link."""
    if path.is_dir():
        real_path = _find_only_real_part(path)
        return _open_parts(real_path, resources) if real_path else _open_scenario(path, variable, resources)
    arrays = open_arrays(path, resources, legacy)
    if _is_one_real_array(arrays):
        for sibling in _list_array_files(path.parent):
            imaginary_path = _get_imaginary_path(sibling)
            if imaginary_path and path in (sibling, imaginary_path) and imaginary_path.is_file():
                return _open_parts(sibling, resources)
    return arrays


def read_scenario_carrier(path: Path, resources: ExitStack) -> float | None:
    """Return the carrier in hertz from the DeepMIMO params.json or params.mat in or beside `path`."""
    directory = path if path.is_dir() else path.parent
    if (json_path := directory / "params.json").is_file():
        try:
            match json.loads(json_path.read_bytes()):
                case {"rt_params": {"frequency": int() | float() as carrier_hz}}:
                    return float(carrier_hz)
        except (ValueError, RecursionError) as error:
            raise FedspimError(f"takes its carrier from {json_path}, which is not valid JSON: {error}") from None
    if mat_path := _find_params_mat(directory):
        return read_scalar(open_arrays(mat_path, resources), _MAT_CARRIERS)
    return None


def read_scalar(arrays: Mapping[str, LazyArray], names: Sequence[str]) -> float | None:
    """Return the first of `names` that is one real number."""
    for name in names:
        if name in arrays and arrays[name].kind in "fiu" and math.prod(arrays[name].shape) == 1:
            return float(arrays[name].read_all().item())
    return None


def get_natural_key(name: str) -> list[str]:
    """Return a sort key that puts user2 before user10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _find_params_mat(directory: Path) -> Path | None:
    return min((*directory.glob("params.mat"), *directory.glob("[!.]*.params.mat")), default=None)


def _get_link(variable: str) -> str:
    return re.split(r"[./]", variable.strip("/"))[0]


def _list_links(directory: Path) -> dict[str, list[re.Match[str]]]:
    """Return the matched file names of each link. Without params.mat, DeepMIMO 3's files are one for each client."""
    patterns = (_QUANTITY_FILE, _USERS_FILE) if _find_params_mat(directory) else (_QUANTITY_FILE,)
    links = defaultdict(list)
    for file in sorted(directory.iterdir()):
        for match in filter(None, (pattern.fullmatch(file.name) for pattern in patterns)):
            links[match["link"]].append(match)
    return dict(links)


def _open_scenario(directory: Path, variable: str | None, resources: ExitStack) -> dict[str, LazyArray]:
    """Open only the selected link, since a .mat file is read in full."""
    links = _list_links(directory)
    link = _get_link(variable) if variable else min(links)
    if link not in links:
        raise FedspimError(f"has no variable {variable!r}: it holds {', '.join(links)}")
    if not variable and len(links) > 1:
        raise FedspimError(f"holds several sets of channels, so choose one with --variable: {', '.join(links)}")
    if links[link][0].re is _USERS_FILE:
        return flatten_tree({link: _concatenate_users(directory, links[link], resources)})
    quantities = {
        match["quantity"]: next(iter(open_arrays(directory / match.string, resources).values()), None)
        for match in links[link]
    }
    return flatten_tree({link: quantities})


def _concatenate_users(directory: Path, matches: Sequence[re.Match[str]], resources: ExitStack) -> Node:
    """Join the cells of one base station's files. A dual-polarized scenario has `channels_VV` and three more."""
    cells: dict[str, list[Node]] = defaultdict(list)
    for match in sorted(matches, key=lambda match: int(match["first_user"])):
        variables = open_node(directory / match.string, resources)
        for name, value in variables.items() if isinstance(variables, Mapping) else ():
            if name.startswith("channels") and isinstance(value, list):
                cells[name] += value
    return cells.get("channels", cells)


def _list_array_files(directory: Path) -> list[Path]:
    return [file for file in directory.iterdir() if file.suffix.lower() in ARRAY_SUFFIXES and file.name[0] != "."]


def _get_imaginary_path(real_path: Path) -> Path | None:
    stem = get_imaginary_name(real_path.stem)
    return real_path.with_stem(stem) if stem else None


def _find_only_real_part(directory: Path) -> Path | None:
    """Return the file of the real part, if `directory` holds no arrays but that and its imaginary part."""
    files = _list_array_files(directory)
    return next((file for file in files if len(files) == 2 and _get_imaginary_path(file) in files), None)


def _is_one_real_array(arrays: Mapping[str, LazyArray]) -> bool:
    return [array.kind in "fi" for array in arrays.values()] == [True]


def _open_parts(real_path: Path, resources: ExitStack) -> dict[str, LazyArray]:
    imaginary_path = _get_imaginary_path(real_path)
    assert imaginary_path
    real = open_arrays(real_path, resources)
    imaginary = open_arrays(imaginary_path, resources)
    if _is_one_real_array(real) and _is_one_real_array(imaginary):
        arrays = flatten_tree({"real": next(iter(real.values())), "imag": next(iter(imaginary.values()))})
        if len(arrays) == 1:
            return arrays
    raise FedspimError(f"needs one real array of the same shape in each of {real_path.name} and {imaginary_path.name}")
