"""The table that compares a run's overhead and quality with those of its alternatives."""

from collections.abc import Sequence
from typing import NamedTuple

from fedspim.config.groups import Settings
from fedspim.federation.codec import Codec
from fedspim.report.runs import FinishedRun, find_matching_run
from fedspim.storage.records import UPLOAD_TOLERANCE, Baseline, Mode, PluginBaseline, Summary


class ComparisonRow(NamedTuple):
    """One alternative. `symbols` and `result` are None if they are unknown."""

    label: str
    note: str
    symbols: int | None
    result: Baseline | Summary | None = None
    is_comparable: bool = True  # Whether the ratio of `symbols` to the run's is meaningful


def build_comparison(run: FinishedRun, all_runs: Sequence[FinishedRun]) -> dict[str, list[ComparisonRow]]:
    """Return the rows of the table by heading. Matching runs among `all_runs` supply metered figures."""
    settings = run.settings
    summary = run.summary
    baselines = run.baselines
    # Clients ignore `dropout` if they have individual widths, or if the algorithm has no random sub-networks.
    uses_dropout = not settings.widths and settings.algorithm not in ("topk", "heterofl", "fjord")
    if uses_dropout or summary.mode == "centralized":
        training = _describe_training(settings, summary.mode, settings.dropout)
    else:
        training = f"federated, {settings.algorithm_name}"
    other_mode: Mode = "centralized" if summary.mode == "federated" else "federated"
    like_for_like_rows = [
        ComparisonRow(f"This run: {training}", "Metered.", summary.total_symbols, summary),
        _build_training_row(run, all_runs, other_mode, settings.dropout),
    ]
    if settings.dropout > 0 and uses_dropout:
        like_for_like_rows.append(_build_training_row(run, all_runs, "federated", 0.0))
    formulas = [
        ("Centralized symbols", "Uploads every noisy copy, with its label.", summary.centralized_symbols),
        ("Paper federated symbols", "For the paper's own network.", summary.paper_federated_symbols),
    ]
    return {
        "Like for like: the same model on the same data": like_for_like_rows,
        "Cheaper ways to good beams": [
            _build_smallest_upload_row(run),
            ComparisonRow("The FFT rule", "No training: it sends nothing.", 0, baselines.fft_rule),
            ComparisonRow("One beam from the estimate", "No training, and one receive chain.", 0, baselines.one_beam),
            *map(_build_plugin_row, baselines.schemes.values()),
        ],
        "The paper's formulas, which count other things": [
            ComparisonRow(*formula, is_comparable=False) for formula in formulas
        ],
    }


def _build_plugin_row(scheme: PluginBaseline) -> ComparisonRow:
    channel = "exact channel" if scheme.sees_exact_channel else "estimate"
    chains = f"{scheme.receive_chains} receive chain{'s' if scheme.receive_chains > 1 else ''}"
    return ComparisonRow(scheme.label, f"From a plugin. It sees the {channel}, and has {chains}.", 0, scheme)


def _describe_training(settings: Settings, mode: Mode, dropout: float) -> str:
    if mode == "centralized" and settings.uploaded_paths:
        return f"centralized, from {settings.uploaded_paths} paths a channel"
    if mode == "centralized":
        return "centralized, from the raw upload"
    return f"federated, dropout {dropout:g}" if dropout else "federated, no dropout"


def _build_training_row(run: FinishedRun, all_runs: Sequence[FinishedRun], mode: Mode, dropout: float) -> ComparisonRow:
    """Return the row for training with `mode` and `dropout`: metered if a matching run exists, otherwise computed."""
    settings = run.settings
    summary = run.summary
    label = _describe_training(settings, mode, dropout).capitalize()
    if match := find_matching_run(run, all_runs, mode, dropout):
        return ComparisonRow(label, f"Metered, in {match.name}.", match.summary.total_symbols, match.summary)
    if mode == "centralized" and settings.uploaded_paths:
        return ComparisonRow(label, "Not computed: add a run of “fedspim centralized” with this config.toml.", None)

    codec = Codec(settings.payload_bits)

    def count_symbols(value_count: int) -> int:
        return codec.count_symbols(codec.count_bytes(value_count))

    if mode == "centralized":
        command = "centralized"
        symbols = settings.users * count_symbols(summary.raw_upload_symbols // settings.users)
    else:
        command = f"run --dropout {dropout:g}"
        parameter_count = run.baselines.subnetwork_parameters if dropout else summary.parameters
        if not parameter_count:
            return ComparisonRow(label, "Not computed: the model was not at hand.", None)
        symbols = 2 * count_symbols(parameter_count) * summary.rounds * settings.users_per_round
    # A probing model runs at the base station, so centralized training does not broadcast it.
    if mode == "federated" or not summary.probes:
        symbols += settings.users * count_symbols(summary.parameters)
    note = f"Computed. For its quality, add a run of “fedspim {command}” with this config.toml."
    return ComparisonRow(label, note, symbols)


def _build_smallest_upload_row(run: FinishedRun) -> ComparisonRow:
    label = "Centralized, the smallest upload"
    upload = run.baselines.smallest_upload
    if upload is None:
        reason = "set upload_search = true"
        if run.settings.upload_search:
            reason = "that is done at the end of a command that trains one run, if it can score the users' channels"
        return ComparisonRow(label, f"Not searched for: {reason}.", None)
    noun = "channels" if upload.channels > 1 else "channel"
    if run.settings.uploaded_paths:
        channels = f"{upload.channels:,} {noun} in all, as {run.settings.uploaded_paths} paths each,"
    else:
        channels = f"{upload.channels:,} raw {noun} in all"
    if upload.reached:
        note = f"Metered. {channels} came within {UPLOAD_TOLERANCE:.1%} of this run on the round trials."
    else:
        note = f"Not reached: {channels}, the most tried, fell short of this run's quality."
    return ComparisonRow(label, note, upload.total_symbols, upload)
