"""Options that several commands share. pydantic is imported lazily, so that `--help` stays fast."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedspim.config.presets import PRESETS
from fedspim.core.errors import FedspimError
from fedspim.core.plugins import load_installed_plugins, load_plugins
from fedspim.data.power_units import PowerUnit

if TYPE_CHECKING:
    from fedspim.config.resolution import UnresolvedConfig
    from fedspim.config.source import DataSource

UserCountOption = Annotated[int | None, typer.Option(metavar="N", help="Number of users, U. Default: 8.")]
AssignmentsOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting of docs/settings.md. Repeatable.")
]
OutputDirectoryOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A new or empty directory. Default: a new one in runs/.")
]
ResumeOption = Annotated[
    bool, typer.Option("--resume", help="Continue the run in --out, or the newest unfinished one in runs/.")
]


class Split(StrEnum):
    sector = "sector"
    random = "random"
    dirichlet = "dirichlet"


class Labeller(StrEnum):
    batched = "batched"
    pymanopt = "pymanopt"


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Expose the fields of each dataclass parameter of `command` to Typer as options, and rebuild it at the call."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def call_command(**options: object) -> None:
        group_arguments = {
            name: group(**{field.name: options.pop(field.name) for field in fields(group)})
            for name, group in groups.items()
        }
        command(**group_arguments, **options)

    parameters = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    call_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call_command


@dataclass
class PluginOptions:
    plugin: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py", help="Load models, channel models, algorithms or schemes. Repeatable."),
    ] = None

    def load(self, include_installed: bool = True) -> None:
        """Load the `--plugin` files, after the plugins of installed packages unless those are excluded."""
        if include_installed:
            load_installed_plugins()
        load_plugins(self.plugin or ())


@dataclass
class SettingsOptions(PluginOptions):
    config: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Settings from a TOML file.")] = None
    preset: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"Settings to start from: {', '.join(PRESETS)}. Join several with commas."),
    ] = None
    users: UserCountOption = None
    rounds: Annotated[int | None, typer.Option(metavar="N", help="Number of rounds, T. Default: 50.")] = None
    dropout: Annotated[float | None, typer.Option(metavar="P", help="Fraction of units dropped. Default: 0.5.")] = None
    seed: Annotated[int | None, typer.Option(metavar="N", help="One seed gives one result. Default: 0.")] = None
    assignments: AssignmentsOption = None

    def resolve_config(self, source: DataSource | None = None) -> UnresolvedConfig:
        """Merge the preset, config file and flags, and load the plugins. `source` replaces the file's `[data]`."""
        from fedspim.config.resolution import load_config

        flags = merge_flags(
            self.assignments, users=self.users, rounds=self.rounds, dropout=self.dropout, seed=self.seed
        )
        request = load_config(self.preset, self.config, flags)
        self.load()
        return request._replace(data=source or request.data)


@dataclass
class ReaderOptions:
    variable: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which array of the file holds the channels or the powers.")
    ] = None
    axes: Annotated[
        str | None,
        typer.Option(
            metavar="ORDER", help="What its axes are: n, rx, tx, f or path, as in n,rx,tx. For RSRP, n and beam."
        ),
    ] = None
    conjugate: Annotated[
        bool, typer.Option("--conjugate", help="The file holds h of y = h^H x, and not H of y = H x.")
    ] = False
    unit: Annotated[
        PowerUnit | None, typer.Option(case_sensitive=False, help="The unit of powers, if the file does not state it.")
    ] = None
    has_header: Annotated[
        bool | None,
        typer.Option("--header/--no-header", help="Whether a first row of numbers is a header, for powers."),
    ] = None

    def get_reading_values(self) -> dict[str, Any]:
        """Return the options that were given, by the names of `DataSource`'s fields."""
        values = vars(self) | {"conjugate": self.conjugate or None}
        return {
            name: str(value) if isinstance(value, StrEnum) else value
            for name, value in values.items()
            if value is not None and name != "data"
        }


@dataclass
class DataOptions(ReaderOptions):
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="Your channels or RSRP. The file is not sent, but updates reveal much of it."
        ),
    ] = None
    truth: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="The true channels, if --data holds noisy estimates. For scoring."),
    ] = None
    truth_variable: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which array of --truth. Default: as --variable.")
    ] = None

    def create_source(self, stored_source: DataSource | None = None) -> DataSource | None:
        """Return the data source, if there is one. Without `--data`, the path is that of a run's `stored_source`."""
        from fedspim.config.source import DataSource

        values = self.get_reading_values()
        path = self.data or (stored_source.path if stored_source else None)
        if path is None:
            if values:
                raise FedspimError(
                    f"--{min(values).removeprefix('has_').replace('_', '-')} describes --data, which is missing"
                )
            return None
        if self.truth_variable and not self.truth:
            values["truth"] = path
        return DataSource.model_validate(values | {"path": path})


@dataclass
class SplitDataOptions(DataOptions):
    split: Annotated[
        Split | None,
        typer.Option(help="How one file is split among the users. A directory gives each a file. Default: sector."),
    ] = None


def merge_flags(assignments: list[str] | None, **flags: object) -> list[str]:
    """Return KEY=VALUE for each of `flags` that is not None, followed by `assignments`, which take precedence."""
    return [*(f"{key}={value}" for key, value in flags.items() if value is not None), *(assignments or [])]
