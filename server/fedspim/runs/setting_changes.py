"""setting_changes.json: the quorum and timeouts of a resumed run, where they differ from its config.toml."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from fedspim.config.groups import Settings, WaitingSettings
from fedspim.core.errors import FedspimError
from fedspim.core.files import write_atomically
from fedspim.core.versions import FORMAT_VERSION
from fedspim.runs.reader import RunReader

SETTING_CHANGES = "setting_changes.json"


class SettingChange(BaseModel):
    """From `first_round` on, the setting `key` has the value `new`."""

    first_round: int
    key: str
    old: float
    new: float


class _ChangeLog(BaseModel):
    format_version: int = FORMAT_VERSION
    changes: list[SettingChange]


def read_setting_changes(run_directory: Path) -> list[SettingChange]:
    """Return the recorded changes in order of their first round."""
    path = run_directory / SETTING_CHANGES
    if not path.exists():
        return []
    try:
        return _ChangeLog.model_validate_json(path.read_bytes()).changes
    except ValidationError as error:
        raise FedspimError(f"{path} is damaged: {error.errors()[0]['msg']}") from None


def record_waiting_settings(run_directory: Path, settings: Settings, first_round: int) -> None:
    """Record each of the waiting `settings` that differs from the value in the rounds before `first_round`."""
    recorded = read_setting_changes(run_directory)
    changes = [change for change in recorded if change.first_round < first_round]
    previous = RunReader(run_directory).settings.model_dump() | {change.key: change.new for change in changes}
    for key in WaitingSettings.model_fields:
        if (value := getattr(settings, key)) != previous[key]:
            changes.append(SettingChange(first_round=first_round, key=key, old=previous[key], new=value))
    if changes != recorded:
        with write_atomically(run_directory / SETTING_CHANGES) as file:
            file.write(_ChangeLog(changes=changes).model_dump_json(indent=2).encode() + b"\n")


def describe_quorum_changes(run_directory: Path) -> list[str]:
    """Return a warning for each change of the quorum."""
    return [
        f"The run was resumed with quorum = {change.new:g} in place of {change.old:g}, from round {change.first_round}."
        for change in read_setting_changes(run_directory)
        if change.key == "quorum"
    ]
