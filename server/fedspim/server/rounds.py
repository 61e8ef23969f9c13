"""The loop over rounds, for every way of training and every transport."""

import logging
from typing import Any, Protocol

from fedspim.learning.model import Model
from fedspim.runs.writer import RunWriter
from fedspim.server.checkpoint import Checkpoints
from fedspim.server.round_log import RoundLog, add_scores
from fedspim.server.summary import get_data_warnings, summarize_run
from fedspim.server.trainer import RoundResult, Trainer
from fedspim.storage.model_file import serialize_model
from fedspim.storage.records import Round, Summary
from fedspim.tasks.base import Task

logger = logging.getLogger(__name__)


class Observer(Protocol):
    """Shows a run's progress."""

    def show_round(self, row: Round) -> None: ...

    def show_summary(self, summary: Summary) -> None: ...


def run_rounds(
    trainer: Trainer,
    task: Task[Any],
    writer: RunWriter,
    observer: Observer | None = None,
    checkpoints: Checkpoints | None = None,
) -> Summary:
    """Train from the round after the last one in `writer`'s log, and store the result. Round 0 only scores."""
    network = trainer.network
    meter = trainer.meter
    log = RoundLog(task, meter, writer.rounds)
    with writer.record_failure(meter.get_traffic):
        trainer.start()
        for warning in get_data_warnings(meter.clients.datasets):
            logger.info(warning)
        for round_number in range(len(writer.rounds), writer.settings.rounds + 1):
            if _has_reached_target(writer):
                break
            result = trainer.train_round(round_number) if round_number else RoundResult()
            row = add_scores(log.create_row(round_number, result), task, network, meter)
            if checkpoints:
                checkpoints.save(row)
            writer.add_round(row)
            if observer:
                observer.show_round(row)
        validations = trainer.finish()
        summary = summarize_run(task, writer, network, meter, validations, log.get_elapsed_seconds)
        writer.add_result(serialize_model(network), summary)
        if observer:
            observer.show_summary(summary)
    return summary


def train_unrecorded[ModelType: Model](trainer: Trainer[ModelType], round_count: int) -> ModelType:
    """Train a baseline of which only the model is needed. Nothing is scored or stored."""
    trainer.start()
    for round_number in range(1, round_count + 1):
        trainer.train_round(round_number)
    return trainer.network


def _has_reached_target(writer: RunWriter) -> bool:
    """The untrained model of round 0 does not count."""
    return len(writer.rounds) > 1 and 0 < writer.settings.target_quality <= (writer.rounds[-1].round_score or 0)
