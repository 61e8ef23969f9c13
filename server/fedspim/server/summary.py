"""Build a finished run's summary, with the warnings that a reader must see before its figures."""

from collections.abc import Callable, Collection, Mapping
from importlib.metadata import version
from statistics import fmean
from typing import Any

from fedspim.federation.messages import DatasetInfo, Validation
from fedspim.learning.model import Model
from fedspim.runs.setting_changes import describe_quorum_changes
from fedspim.runs.writer import RunWriter
from fedspim.server.meter import TrafficMeter
from fedspim.server.round_log import compute_held_out_means, count_centralized_costs
from fedspim.server.trainer import compute_weighted_mean
from fedspim.server.verdict import check_learning
from fedspim.storage.records import Summary, pool_accuracies
from fedspim.tasks.base import Task

_MAX_PLAUSIBLE_GAIN_SPREAD_DB = 60


def summarize_run(
    task: Task[Any],
    writer: RunWriter,
    network: Model,
    meter: TrafficMeter,
    validations: Mapping[int, Validation],
    get_elapsed_seconds: Callable[[], float],
) -> Summary:
    """Return the summary of the rounds in `writer`. `validations` are the users' answers to the final broadcast."""
    rows = writer.rounds
    datasets = meter.clients.datasets
    scored_validations = {
        user: result for user, result in validations.items() if datasets[user].from_file or not meter.clients.has_files
    }
    summary = Summary(
        **meter.get_traffic().model_dump(),
        **count_centralized_costs(task, meter),
        **task.summarize(network, datasets),
        **_summarize_validations(validations, scored_validations),
        mode=writer.mode,
        users=writer.settings.users,
        rounds=rows[-1].round,
        incomplete_rounds=sum(bool(row.missing or row.rejected) for row in rows),
        parameters=network.count_parameters(),
        from_files=meter.clients.has_files,
        data_digests=[dataset.digest for _, dataset in sorted(datasets.items()) if dataset.digest],
        estimates_from_files=any(dataset.has_truth for dataset in datasets.values()),
        seconds=round(get_elapsed_seconds(), 2),
        libraries={name: version(name) for name in ("flwr", "numpy", "torch")},
    )
    learned, warnings = check_learning(summary, rows, task.describe_shortfall(summary))
    warnings += get_data_warnings(datasets)
    warnings += _get_validation_warnings(summary.users, datasets, validations)
    warnings += describe_quorum_changes(writer.directory)
    return summary.model_copy(update={"warnings": warnings, "learned": learned})


def get_data_warnings(datasets: Mapping[int, DatasetInfo]) -> list[str]:
    """Return the warnings that are known as soon as the users have joined."""
    warnings = []
    simulating_users = [user for user, dataset in datasets.items() if not dataset.from_file]
    if 0 < len(simulating_users) < len(datasets):
        warnings.append(
            f"Only some users have files: {_format_users(simulating_users)} simulated channels instead. "
            "The model trains on both kinds, and is scored on the files alone."
        )
    medians_db = [dataset.median_db for dataset in datasets.values() if dataset.median_db is not None]
    spread_db = max(medians_db, default=0) - min(medians_db, default=0)
    if spread_db > _MAX_PLAUSIBLE_GAIN_SPREAD_DB:
        warnings.append(
            f"The users' files differ in gain by {spread_db:.0f} dB, which counts as path loss. If they are only in "
            "different units, set path_loss = false."
        )
    if noisy_users := [user for user, dataset in datasets.items() if dataset.noisy]:
        warnings.append(
            f"Rates and quality are withheld for {_format_users(noisy_users)}, whose channels look like noisy "
            "estimates: scoring on them would reward fitting the noise. Give the true channels with --truth, or the "
            "same file if it is exact."
        )
    return warnings


def _summarize_validations(validations: Mapping[int, Validation], scored: Mapping[int, Validation]) -> dict[str, Any]:
    """The losses are over all `validations`, and the other figures over the `scored` ones."""
    results = validations.values()
    fields: dict[str, Any] = {
        "validation_loss": compute_weighted_mean([(result.samples, result.loss) for result in results]),
        "untrained_validation_loss": compute_weighted_mean(
            [(result.samples, result.untrained_loss) for result in results]
        ),
    }
    if accuracy := pool_accuracies(result.accuracy for result in scored.values()):
        fields |= accuracy.get_measures()
        fields["scored_users"] = sorted(user for user, result in scored.items() if result.accuracy)
    rates_by_user = {user: result.rates for user, result in scored.items() if result.rates}
    if not rates_by_user:
        return fields
    rates = list(rates_by_user.values())
    fields |= compute_held_out_means(rates)
    equal_cost_rates = [rate.equal_cost for rate in rates if rate.equal_cost is not None]
    return fields | {
        "held_out_quality": fields["held_out_rate"] / fields["held_out_model_based_rate"],
        "held_out_baseline_rate": fmean(rate.baseline or 0 for rate in rates),
        "held_out_equal_cost_rate": fmean(equal_cost_rates) if equal_cost_rates else None,
        "scored_users": sorted(rates_by_user),
    }


def _get_validation_warnings(
    user_count: int, datasets: Mapping[int, DatasetInfo], validations: Mapping[int, Validation]
) -> list[str]:
    warnings = []
    if absent_users := set(range(user_count)) - validations.keys():
        warnings.append(
            f"The final broadcast got no answer from {_format_users(absent_users)}, who may lack the trained model. "
            f"Figures on held-out channels cover {len(validations)} of {user_count} users."
        )
    empty_users = [user for user, result in validations.items() if not result.samples and datasets[user].from_file]
    # Sequences are held out whole and their slots are pooled, so a client without any leaves no gap in the scores.
    if empty_users and not any(result.accuracy and not result.rates for result in validations.values()):
        warnings.append(
            f"No channel was held out by {_format_users(empty_users)}, so there was nothing to score there."
        )
    return warnings


def _format_users(users: Collection[int]) -> str:
    noun = "users" if len(users) > 1 else "user"
    return f"{noun} {', '.join(map(str, sorted(users)))}"
