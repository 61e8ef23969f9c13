"""`fedspim log`: print a run's rounds and its summary."""

import logging
import time
from pathlib import Path

from fedspim.report.text import RoundTable, format_summary
from fedspim.runs.reader import RunReader
from fedspim.storage.records import Stop, Summary

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.2


def print_log(run_directory: Path, follow: bool) -> None:
    """Print the recorded rounds and the outcome. With `follow`, poll for new rounds until the run has an outcome."""
    reader = RunReader(run_directory)
    printed_count = 0
    while True:
        # Read before the rounds, so that the last rounds of a finished run are not missed.
        outcome = reader.read_outcome()
        rows = reader.read_rounds()
        for row in rows[printed_count:]:
            table = RoundTable(rows[0], reader.settings)
            if row is rows[0]:
                logger.info(table.format_header())
            logger.info(table.format_row(row))
        printed_count = len(rows)
        if outcome or not follow:
            break
        time.sleep(_POLL_SECONDS)
    logger.info(f"\n{_format_outcome(outcome)}")


def _format_outcome(outcome: Summary | Stop | None) -> str:
    if isinstance(outcome, Summary):
        return format_summary(outcome)
    if isinstance(outcome, Stop):
        return f"Stopped after round {outcome.rounds}, with {outcome.total_symbols:,} symbols sent: {outcome.reason}"
    return "No summary yet: the run is still going, or it was killed."
