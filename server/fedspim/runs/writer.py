"""Create and write a run directory."""

import csv
import io
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from fedspim.config.groups import Settings
from fedspim.config.resolution import format_config
from fedspim.config.source import DataSource
from fedspim.core.errors import FedspimError, describe_error
from fedspim.core.files import PARTIAL_FILE_PATTERN, write_atomically
from fedspim.core.versions import get_version_metadata
from fedspim.runs.reader import (
    BASELINES_FILE,
    CHECKPOINT_FILE,
    CONFIG_FILE,
    METER_FILE,
    MODEL_FILE,
    ROUNDS_FILE,
    STOPPED_FILE,
    SUMMARY_FILE,
)
from fedspim.storage.records import Baselines, Mode, Record, Round, Stop, Summary, Traffic

RUNS_DIRECTORY = Path("runs")
# Locked by the process that writes the run, and removed only by `finalize_run`.
LOCK_FILE = ".unfinished"
_NUMBER_IN_LIST = re.compile(r"\n +(-?\d)")  # Used to keep each JSON list of numbers on one line.


class RunWriter:
    """Writes the files of one run. It locks the directory until its `with` block ends, to exclude other processes."""

    def __init__(self, settings: Settings, directory: Path, mode: Mode) -> None:
        self.settings = settings
        self.directory = directory
        self.mode: Mode = mode
        self.rounds: list[Round] = []
        self._lock = FileLock(directory / LOCK_FILE, blocking=False, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise FedspimError(f"another fedspim is writing to {directory}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @property
    def has_summary(self) -> bool:
        """Whether training and scoring have finished."""
        return (self.directory / SUMMARY_FILE).exists()

    def add_round(self, row: Round) -> None:
        """Append `row` to rounds.csv, and flush it to disk. Round 0 starts a new file."""
        if row.round == 0:
            self.replace_rounds([row])
            return
        with (self.directory / ROUNDS_FILE).open("ab") as file:
            file.write(_encode_csv([row.to_csv_values().values()]))
            file.flush()
            os.fsync(file.fileno())
        self.rounds.append(row)

    def replace_rounds(self, rows: Sequence[Round]) -> None:
        """Replace rounds.csv by a header and `rows`."""
        with write_atomically(self.directory / ROUNDS_FILE) as file:
            file.write(_encode_csv([Round.model_fields, *(row.to_csv_values().values() for row in rows)]))
        self.rounds = list(rows)

    def add_result(self, model: bytes, summary: Summary) -> None:
        """Write the serialized `model` and then `summary`, so that a summary implies a model."""
        with write_atomically(self.directory / MODEL_FILE) as file:
            file.write(model)
        self._write_json(SUMMARY_FILE, summary)

    def add_baselines(self, baselines: Baselines) -> None:
        """Write baselines.json."""
        self._write_json(BASELINES_FILE, baselines)

    def finalize_run(self) -> None:
        """Remove the files that only resuming needs. The lock file is last, since it marks the run as unfinished."""
        for pattern in (CHECKPOINT_FILE, METER_FILE, PARTIAL_FILE_PATTERN, LOCK_FILE):
            for path in list(self.directory.glob(pattern)):
                path.unlink(missing_ok=True)

    @contextmanager
    def record_failure(self, get_traffic: Callable[[], Traffic]) -> Iterator[None]:
        """Write the cause and the traffic to stopped.json if the block raises. The innermost block's record is kept."""
        (self.directory / STOPPED_FILE).unlink(missing_ok=True)
        try:
            yield
        except BaseException as failure:
            # After a disk failure, this write must not mask the original error.
            with suppress(OSError):
                if not (self.has_summary or (self.directory / STOPPED_FILE).exists()):
                    last_round = max(len(self.rounds) - 1, 0)
                    record = Stop(**get_traffic().model_dump(), rounds=last_round, reason=describe_error(failure))
                    self._write_json(STOPPED_FILE, record)
            raise

    def _write_json(self, name: str, record: Record) -> None:
        text = json.dumps(get_version_metadata() | record.model_dump(), indent=2)
        with write_atomically(self.directory / name) as file:
            file.write(_NUMBER_IN_LIST.sub(r" \1", text).encode() + b"\n")


def create_run(
    settings: Settings,
    directory: Path | None,
    mode: Mode = "federated",
    data: DataSource | None = None,
    plugins: Mapping[str, str] | None = None,
    suffix: str = "",
) -> RunWriter:
    """Start a run in `directory`, which must be new or empty, or else in a new directory under runs/."""
    try:
        directory = directory or _create_timestamped_directory(suffix)
        directory.mkdir(parents=True, exist_ok=True)
        if set(directory.iterdir()) - {directory / LOCK_FILE, *directory.glob(PARTIAL_FILE_PATTERN)}:
            raise FedspimError(f"{directory} is not empty, and a run is never overwritten: choose another --out")
        writer = RunWriter(settings, directory, mode)
        with write_atomically(directory / CONFIG_FILE) as file:
            file.write(format_config(settings, data, plugins).encode())
    except OSError as error:
        raise FedspimError(f"cannot write the run directory: {describe_error(error)}") from None
    return writer


def create_results_directory(settings: Settings, directory: Path | None, suffix: str) -> Path:
    """Create the output directory of a workflow such as a sweep. It has no lock file, so `--resume` ignores it."""
    with create_run(settings, directory, suffix=suffix) as writer:
        writer.finalize_run()
    return writer.directory


def _create_timestamped_directory(suffix: str) -> Path:
    RUNS_DIRECTORY.mkdir(exist_ok=True)
    # In UTC, so that runs from a container and from its host sort together.
    name = datetime.now(UTC).strftime("%Y-%m-%d_%H-%M-%S") + suffix
    directory = RUNS_DIRECTORY / name
    for attempt in itertools.count(2):
        with suppress(FileExistsError):
            directory.mkdir()
            break
        directory = RUNS_DIRECTORY / f"{name}_{attempt}"
    return directory


def _encode_csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
