"""Build the rows of rounds.csv: what a round sent, and how good the model is after it."""

import time
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from fedspim.federation.messages import Rates
from fedspim.learning.model import Model
from fedspim.server.meter import TrafficMeter
from fedspim.server.trainer import RoundResult
from fedspim.storage.records import Round
from fedspim.tasks.base import Task


class RoundLog:
    """Turns the meter's running totals into the amounts of each round."""

    def __init__(self, task: Task[Any], meter: TrafficMeter, previous_rows: Sequence[Round]) -> None:
        self._task = task
        self._meter = meter
        self._downlink_symbols = sum(row.downlink_symbols for row in previous_rows)
        self._uplink_symbols = sum(row.uplink_symbols for row in previous_rows)
        self._airtime_seconds = sum(row.airtime_seconds or 0 for row in previous_rows)
        self._round_start = time.monotonic()
        self._run_start = self._round_start - sum(row.seconds for row in previous_rows)

    def get_elapsed_seconds(self) -> float:
        """Return the run's time so far, with that before any resuming."""
        return time.monotonic() - self._run_start

    def create_row(self, round_number: int, result: RoundResult) -> Round:
        """Return the row of a round that has just ended, without the base station's scores."""
        meter = self._meter
        downlink_symbols = meter.count_symbols("downlink")
        uplink_symbols = meter.count_symbols("uplink")
        airtime_seconds = meter.get_airtime_seconds()
        now = time.monotonic()
        row = Round(
            round=round_number,
            users=result.users,
            downlink_symbols=downlink_symbols - self._downlink_symbols,
            uplink_symbols=uplink_symbols - self._uplink_symbols,
            total_symbols=meter.count_symbols(),
            total_bytes=meter.count_payload_bytes(),
            **count_centralized_costs(self._task, meter),
            loss=result.loss,
            seconds=round(now - self._round_start, 4),
            missing=" ".join(map(str, sorted(result.missing))),
            rejected="; ".join(f"{user}: {reason}" for user, reason in sorted(result.rejected.items())),
            **compute_held_out_means(result.rates),
            top1=result.accuracy.top1 if result.accuracy else None,
            rsrp_difference_db=result.accuracy.rsrp_difference_db if result.accuracy else None,
            airtime_seconds=None if airtime_seconds is None else airtime_seconds - self._airtime_seconds,
            control_bytes=meter.count_control_bytes(),
        )
        self._downlink_symbols = downlink_symbols
        self._uplink_symbols = uplink_symbols
        self._airtime_seconds = airtime_seconds or 0
        self._round_start = now
        return row


def add_scores(row: Round, task: Task[Any], network: Model, meter: TrafficMeter) -> Round:
    """Return `row` with `network`'s scores, unless users have files: simulated scores would be mistaken for theirs."""
    if meter.clients.has_files or row.spectral_efficiency is not None:
        return row
    return Round.model_validate(row.model_dump() | task.score_round(network))


def count_centralized_costs(task: Task[Any], meter: TrafficMeter) -> dict[str, Any]:
    """Return the symbols and airtime of centralized training. With files, they cover the users who have joined."""
    datasets = meter.clients.datasets
    airtime_seconds = sum(
        meter.clients.links.compute_airtime(user, meter.codec.count_bytes(task.count_upload_symbols(dataset)))
        for user, dataset in datasets.items()
    )
    symbols = task.count_centralized_symbols(list(datasets.values()) if meter.clients.has_files else None)
    return symbols | {"raw_upload_airtime_seconds": airtime_seconds}


def compute_held_out_means(rates: Sequence[Rates]) -> dict[str, Any]:
    """Each user counts alike, as in the cell's sum rate."""
    if not rates:
        return {}
    return {
        "held_out_rate": fmean(rate.learned for rate in rates),
        "held_out_model_based_rate": fmean(rate.model_based for rate in rates),
    }
