"""The path and the reading options of a data file, from the command line or config.toml."""

import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict


class DataSource(BaseModel):
    """Not part of `Settings`, which are sent to the clients: a server must not choose the files that they read."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    path: Path
    variable: str | None = None
    axes: str | None = None
    conjugate: bool = False  # Whether `path` and `truth` hold h of y = hᴴx, and not H of y = H x.
    split: Literal["sector", "random", "dirichlet"] | None = None
    truth: Path | None = None  # The true channels, if `path` holds estimates of them. Used only for scoring.
    truth_variable: str | None = None
    unit: Literal["linear", "db", "dbm"] | None = None  # Of a table of powers that does not state it.
    has_header: bool | None = None  # Whether a first row of numbers in a CSV table of powers is a header.
    # False for a run of format 1, which held out single channels. Scoring or resuming it needs that same split.
    by_position: bool = True
    # True for a run of formats 1 to 3, whose files must give the same channels as they did. docs/data.md lists how.
    legacy_reading: bool = False

    def resolve_paths(self, directory: Path) -> DataSource:
        """Return this source with absolute paths. Relative ones start at `directory`."""
        paths = {"path": self.path, "truth": self.truth}
        return self.model_copy(
            update={key: Path(os.path.normpath((directory / path).absolute())) for key, path in paths.items() if path}
        )

    def to_absolute(self) -> DataSource:
        """Return this source with its paths resolved from the working directory."""
        return self.resolve_paths(Path())

    def merge_overrides(self, overrides: DataSource) -> DataSource:
        """Return `overrides`, with its unset options from this source if both have the same file name.

        Only the names are compared, since a file may have been moved, or mounted in a container.
        """
        overrides = overrides.to_absolute()
        if not self.has_same_name(overrides):
            return overrides
        return self.model_copy(update=overrides.model_dump(exclude_defaults=True))

    def has_same_name(self, other: DataSource) -> bool:
        """Return whether both paths end in the same name, before or after symbolic links are followed."""
        return bool({self.path.name, self.path.resolve().name} & {other.path.name, other.path.resolve().name})
