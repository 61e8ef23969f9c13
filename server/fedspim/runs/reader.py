"""Read the directory of a finished or unfinished run."""

import csv
import io
import json
from pathlib import Path

from pydantic import ValidationError

from fedspim.config.resolution import check_settings, read_config
from fedspim.core.errors import FedspimError
from fedspim.storage.migrations import migrate_baselines, read_format_version
from fedspim.storage.records import Baselines, Record, Round, Stop, Summary

CONFIG_FILE = "config.toml"
ROUNDS_FILE = "rounds.csv"
MODEL_FILE = "model.safetensors"
SUMMARY_FILE = "summary.json"
STOPPED_FILE = "stopped.json"
BASELINES_FILE = "baselines.json"
REPORT_FILE = "report.html"
CHECKPOINT_FILE = "checkpoint.safetensors"
METER_FILE = "meter.json"


class RunReader:
    """Reads the configuration on construction, and every other file on request."""

    def __init__(self, directory: Path) -> None:
        if not directory.is_dir():
            raise FedspimError(f"there is no run directory at {directory}")
        if not (directory / CONFIG_FILE).is_file():
            nested_configs = sorted(directory.glob(f"*/{CONFIG_FILE}"))
            hint = f". Did you mean {nested_configs[-1].parent}?" if nested_configs else ""
            raise FedspimError(f"{directory} is not a run directory: it has no {CONFIG_FILE}{hint}")
        self.directory = directory
        config = read_config(directory / CONFIG_FILE)
        if not config.is_stored_run:  # [written_by] is the last table, so a truncated file lacks it.
            raise FedspimError(
                f"{directory / CONFIG_FILE} is damaged, or was not written by a run: it has no [written_by]"
            )
        self.settings = check_settings(config.values)
        self.data = config.data
        self.plugins = config.plugins
        self.plugin_settings = config.plugin_settings
        self.migrated_keys = config.migrated_keys

    def read_outcome(self) -> Summary | Stop | None:
        """Return the summary or the failure record. None while the run is in progress, or if it was killed."""
        return self._read_json(SUMMARY_FILE, Summary) or self._read_json(STOPPED_FILE, Stop)

    def has_rounds(self) -> bool:
        """Return whether round 0 has been recorded."""
        return (self.directory / ROUNDS_FILE).exists()

    def read_rounds(self) -> list[Round]:
        """Return the rows of rounds.csv from round 0, and check that none is missing."""
        path = self.directory / ROUNDS_FILE
        summary = self._read_json(SUMMARY_FILE, Summary)
        if not summary and not self.has_rounds():
            return []
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        if not summary:
            text = text[: text.rfind("\n") + 1]  # The last row may be incomplete.
        reader = csv.DictReader(io.StringIO(text))
        try:
            rows = [Round.model_validate(row) for row in reader]
        except (ValidationError, csv.Error) as error:
            raise FedspimError(f"{path} is damaged at line {reader.line_num}: {_describe_cause(error)}") from None
        row_count = summary.rounds + 1 if summary else len(rows)
        if [row.round for row in rows] != list(range(row_count)):
            raise FedspimError(f"{path} is damaged: it should contain rounds 0 to {row_count - 1}, in order")
        return rows

    def read_baselines(self) -> Baselines | None:
        """Return the baseline scores, or None if they have not been computed."""
        return self._read_json(BASELINES_FILE, Baselines)

    def get_model_path(self) -> Path:
        """Return the path of the model file, which must exist."""
        if not (self.directory / MODEL_FILE).is_file():
            raise FedspimError(f"{self.directory} has no {MODEL_FILE}: only a finished run has a model")
        return self.directory / MODEL_FILE

    def _read_json[R: Record](self, name: str, record_type: type[R]) -> R | None:
        path = self.directory / name
        if not path.exists():
            return None
        try:
            values = json.loads(path.read_bytes())
            format_version = read_format_version(values, path)
            if record_type is Baselines:
                values = migrate_baselines(values, format_version, self.settings.model_dump())
            return record_type.model_validate(values)
        except (ValueError, KeyError, TypeError) as error:
            raise FedspimError(f"{path} is damaged: {_describe_cause(error)}") from None


def _describe_cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        detail = error.errors()[0]
        return f"{detail['loc'][0]}: {detail['msg']}"
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)


def resolve_model_path(run: Path) -> Path:
    """Return the path of the model, where `run` is a run directory or a model file."""
    return run if run.is_file() else RunReader(run).get_model_path()
