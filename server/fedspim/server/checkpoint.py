"""Checkpoints, from which a run resumes after it is killed at any time.

A round is committed by replacing the checkpoint, which also holds that round's row of rounds.csv. The row is appended
afterwards, so resuming can always make the log consistent with the weights.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from safetensors import SafetensorError
from safetensors.torch import save

from fedspim.config.groups import Settings
from fedspim.core.errors import FedspimError
from fedspim.core.files import write_atomically
from fedspim.core.versions import FORMAT_VERSION
from fedspim.federation.messages import DatasetInfo, Validation
from fedspim.runs.reader import CHECKPOINT_FILE, METER_FILE, RunReader
from fedspim.runs.setting_changes import record_waiting_settings
from fedspim.runs.writer import RunWriter
from fedspim.server.meter import MeterState, TrafficMeter
from fedspim.server.round_log import add_scores
from fedspim.server.station import BaseStation
from fedspim.storage.migrations import migrate_meter, read_format_version
from fedspim.storage.records import Round
from fedspim.storage.tensor_file import read_tensor_file
from fedspim.tasks.factory import create_task


class _MeterFile(MeterState):
    """meter.json: the meter's totals, and what the clients have reported."""

    holdings: dict[int, DatasetInfo]  # The stored name of the clients' datasets.
    validations: dict[int, Validation] | None = None  # The replies to the final broadcast, once it is complete.


class Checkpoints:
    """Save and restore the state of `station` in the directory of `writer`."""

    def __init__(self, station: BaseStation, writer: RunWriter) -> None:
        self._station = station
        self._writer = writer
        self._checkpoint_path = writer.directory / CHECKPOINT_FILE
        self._meter_path = writer.directory / METER_FILE
        self.absent_users: set[int] = set()  # Missing from the last committed round, and not waited for on resuming.
        self.validations: dict[int, Validation] | None = None

    def save(self, row: Round) -> None:
        """Commit the round of `row`."""
        metadata = {"format_version": str(FORMAT_VERSION), "row": json.dumps(row.model_dump())}
        # Copy the tensors, since safetensors rejects views and an algorithm's state may hold some.
        tensors = {name: tensor.clone().contiguous() for name, tensor in self._station.get_state().items()}
        with write_atomically(self._checkpoint_path) as file:
            file.write(save(tensors, metadata))

    def save_meter(self, validations: dict[int, Validation] | None) -> None:
        """Write meter.json. It is separate from the checkpoint, since the traffic of an uncommitted round counts."""
        totals = dict(self._station.meter.get_state())
        content = _MeterFile(**totals, holdings=self._station.clients.datasets, validations=validations)
        with write_atomically(self._meter_path) as file:
            file.write(content.model_dump_json().encode())

    def restore(self) -> None:
        """Restore the station, its meter and rounds.csv to the last committed round, if there is one."""
        if self._checkpoint_path.exists():
            self._restore_log(self._load_checkpoint())
        first_round = max(len(self._writer.rounds), 1)
        record_waiting_settings(self._writer.directory, self._writer.settings, first_round)

    def _load_checkpoint(self) -> Round:
        try:
            tensors, metadata = read_tensor_file(self._checkpoint_path)
            read_format_version(metadata, self._checkpoint_path)
            row = Round.model_validate(json.loads(metadata["row"]))
            self._station.load_state(tensors)
            if row.round > 0 or self._meter_path.exists():
                self.validations = _load_meter_file(self._meter_path, self._station.meter).validations
        except SafetensorError, KeyError, ValueError, RuntimeError:
            raise FedspimError(f"cannot resume: {self._checkpoint_path} or {METER_FILE} beside it is damaged") from None
        return row

    def _restore_log(self, row: Round) -> None:
        earlier_rows = RunReader(self._writer.directory).read_rounds()[: row.round]
        if len(earlier_rows) != row.round:
            raise FedspimError(f"cannot resume: the log in {self._writer.directory} has lost rows")
        # An older checkpoint lacks its row's scores. Round 0 always has them: no meter shows yet if users have files.
        if row.round > 0:
            row = add_scores(row, create_task(self._writer.settings), self._station.network, self._station.meter)
        self._writer.replace_rounds([*earlier_rows, row])
        self.absent_users = set(map(int, row.missing.split()))


def load_stored_meter(settings: Settings, run_directory: Path) -> TrafficMeter:
    """Return the meter of a stopped run. It is empty if meter.json is missing or damaged, which `restore` reports."""
    meter = TrafficMeter(settings)
    with suppress(FileNotFoundError, ValueError):
        _load_meter_file(run_directory / METER_FILE, meter)
    return meter


def _load_meter_file(path: Path, meter: TrafficMeter) -> _MeterFile:
    stored = TypeAdapter(dict[str, Any]).validate_json(path.read_bytes())
    content = _MeterFile.model_validate(migrate_meter(stored, meter.codec.count_symbols))
    meter.load_state(content)
    meter.clients.datasets = content.holdings
    return content
