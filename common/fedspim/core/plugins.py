"""Registries of the components that are selected by name, and loading of the plugins that add to them.

Only a command line or a program decides what is loaded. A name from a server or a stored run is only looked up.
"""

import hashlib
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterable
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from typing import Any, cast

from fedspim.core.errors import FedspimError, describe_error

ENTRY_POINT_GROUP = "fedspim.plugins"
NAME_PATTERN = r"[A-Za-z][A-Za-z0-9_-]{0,39}"
_loaded_plugins: list[str] = []


class Registry[T]:
    """The components of one `kind`, such as models, by name. The built-in ones register as plugins do."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._components: dict[str, T] = {}
        self._source_files: dict[str, str | None] = {}  # None for a built-in component.
        self._plugin_digests: dict[str, str] = {}

    def __getitem__(self, name: str) -> T:
        if name not in self._components:
            choices = ", ".join(self._components)
            raise FedspimError(f"unknown {self.kind} {name!r}: choose from {choices}, or load its plugin with --plugin")
        return self._components[name]

    def add(self, name: str, component: T) -> None:
        """Register `component`. Only the plugin file that registered `name` may replace it, as a rerun script does."""
        if not isinstance(name, str) or not re.fullmatch(NAME_PATTERN, name):
            raise FedspimError(f"a {self.kind} needs a name of up to 40 letters, digits, _ and -, not {name!r}")
        source_file = _find_registering_file()
        if name in self._components and (source_file is None or source_file != self._source_files.get(name)):
            raise FedspimError(f"there is a {self.kind} named {name!r} already: choose another name")
        self._components[name] = component
        self._source_files[name] = source_file
        if source_file is not None:
            self._plugin_digests[name] = _hash_source(Path(source_file))

    def create_subclass_decorator[C: type](self, name: str, base: type) -> Callable[[C], C]:
        """Return a decorator that registers a concrete subclass of `base` as `name`."""

        def register_subclass(subclass: Any) -> Any:
            if not (isinstance(subclass, type) and issubclass(subclass, base)):
                raise FedspimError(f"the {self.kind} {name!r} must be a subclass of {base.__name__}")
            if abstract_methods := sorted(getattr(subclass, "__abstractmethods__", ())):
                raise FedspimError(f"the {self.kind} {name!r} must define {', '.join(abstract_methods)}")
            self.add(name, cast(T, subclass))
            return subclass

        return register_subclass

    def get_names(self) -> list[str]:
        """Return the names in the order of registration."""
        return list(self._components)

    def get_plugin_digests(self) -> dict[str, str]:
        """Return the digest of the plugin's source for each name that a plugin registered."""
        return dict(self._plugin_digests)


def load_plugins(names: Iterable[str | Path]) -> None:
    """Run each plugin once. A name is the path of a Python file, or the name of an installed entry point."""
    for name in map(str, names):
        installed = () if name.endswith(".py") else entry_points(group=ENTRY_POINT_GROUP, name=name)
        key = name if installed else str(Path(name).expanduser().resolve())
        if key in _loaded_plugins:
            continue
        if not installed and not Path(key).is_file():
            raise FedspimError(f"there is no plugin {name}: give a Python file, or the name of an installed plugin")
        try:
            if installed:
                next(iter(installed)).load()
            else:
                _run_file(key)
        except Exception as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == key]
            location = f" in line {lines[-1]}" if lines else ""
            raise FedspimError(f"the plugin {name} failed{location}: {describe_error(error)}") from error
        _loaded_plugins.append(key)


@cache
def load_installed_plugins() -> None:
    """Load every entry point of `ENTRY_POINT_GROUP`."""
    load_plugins(entry_points(group=ENTRY_POINT_GROUP).names)


def get_loaded_plugins() -> list[str]:
    """Return the names that another process must pass to `load_plugins` to have the same components."""
    return list(_loaded_plugins)


def _run_file(path: str) -> None:
    loader = SourceFileLoader(f"fedspim_plugin_{len(_loaded_plugins)}", path)
    spec = spec_from_loader(loader.name, loader)
    assert spec is not None
    module = module_from_spec(spec)
    sys.modules[loader.name] = module
    # Compile the source, so that no stale bytecode runs and none is written beside the user's file.
    exec(loader.source_to_code(loader.get_data(path), path), vars(module))


def _find_registering_file() -> str | None:
    """Return the file of the module whose top-level code is registering, or None if that is one of fedspim's."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("fedspim."):
        if frame.f_code.co_name == "<module>":
            return None
        frame = frame.f_back
    return frame.f_globals.get("__file__", "<interactive>") if frame else None


def _hash_source(source: Path) -> str:
    """Ignore line endings and a byte order mark, so that a copy saved on Windows has the same digest."""
    text = source.read_text(encoding="utf-8-sig", errors="replace") if source.is_file() else ""
    return hashlib.sha256(text.strip().encode()).hexdigest()[:16]
