"""Show a run in the terminal: a line for each round, the summary, and where its report is."""

import logging
from typing import Any

from fedspim.core.errors import ignore_stop_signals
from fedspim.report.text import RoundTable, format_probing_table, format_rsrp_table, format_summary
from fedspim.runs.reader import REPORT_FILE
from fedspim.runs.writer import RunWriter
from fedspim.storage.records import Round, Summary
from fedspim.tasks.base import Task
from fedspim.workflows.reporting import write_run_report

logger = logging.getLogger(__name__)


class RunObserver:
    def __init__(self, writer: RunWriter, task: Task[Any]) -> None:
        self._writer = writer
        self._task = task
        self._table: RoundTable | None = None

    def show_round(self, row: Round) -> None:
        if self._table is None:
            self._table = RoundTable(row, self._writer.settings)
            logger.info(self._table.format_header())
        logger.info(self._table.format_row(row))

    def show_summary(self, summary: Summary) -> None:
        """This is called before remote users are disconnected, so the run is complete by the time that any exits."""
        logger.info(f"\n{format_summary(summary)}\nRun folder: {self._writer.directory}")
        self.finish_run()

    def finish_run(self) -> None:
        """Write the report if there is none, and remove what only resuming needs."""
        report_path = self._writer.directory / REPORT_FILE
        if not report_path.exists():
            baselines = write_run_report(self._writer, self._task)
            if baselines.probing:
                logger.info(f"\n{format_probing_table(baselines.probing.schemes, self._writer.settings)}\n")
            if baselines.rsrp_schemes:
                logger.info(f"\nBaselines on the same slots\n{format_rsrp_table(baselines.rsrp_schemes)}\n")
        self._writer.finalize_run()
        logger.info(f"Report: {report_path}")
        # The run has succeeded. Compose's --abort-on-container-exit must not turn that into a failure.
        ignore_stop_signals()
