"""The overhead of federated training against centralized training on a few uploaded channels, and its airtime."""

from itertools import batched
from pathlib import Path
from statistics import fmean

from fedspim.evaluation.scheme import create_model_scheme
from fedspim.evaluation.schemes import get_scheme
from fedspim.federation.compression import Values
from fedspim.tasks.factory import create_task
from fedspim.tasks.models import create_network_with_weights
from fedspim.tasks.probing.evaluator import get_equal_cost_length
from fedspim.workflows.smallest_upload import train_on_upload

from .probing import train_generic_weights
from .sites import (
    MUNICH_SQUARE,
    OTHER_SITES,
    SEEDS,
    compute_held_out_qualities,
    format_by_seed,
    load_site,
    run_in_parallel,
    train_to_completion,
)
from .tools import print_header, print_row

_THRIFTY_PRESET = "probing,thrifty"
_UPLOAD_CHANNEL_COUNTS = (16, 64, 256, 1024, 4096)
_UPLOADED_PATHS_BY_FORMAT = {"2 paths": 2, "Matrices": 0}
_AIRTIME_CASES: dict[str, dict[str, object]] = {
    "Equal shares": {},
    "Equal shares, half the rounds": {"rounds": 33},
    "Turns by link": {"fit_to_link": "turns"},
}


def report_thrifty() -> None:
    """Print the symbols and the held-out quality of the thrifty preset on each site."""
    print_header("Site", "Symbols", "Held-out quality", "The interpolated sweep's, in as many search symbols")
    for path in (MUNICH_SQUARE, *OTHER_SITES):
        results = run_in_parallel(_train_thrifty, [(path, seed) for seed in SEEDS])
        symbols, model_qualities, sweep_qualities = zip(*results, strict=True)
        print_row(path.stem, f"{symbols[0]:,}", format_by_seed(model_qualities), format_by_seed(sweep_qualities))


def report_uploads() -> None:
    """Print the held-out quality of centralized training against the number of uploaded channels."""
    print("Central training on a few uploaded channels: the mean over the seeds, of the best start and schedule.\n")
    print_header("Each channel as", "Channels", "Symbols", "Held-out quality")
    generic_weights = train_generic_weights(_THRIFTY_PRESET)
    for rows in zip(*run_in_parallel(_score_uploads, [(seed, generic_weights) for seed in SEEDS]), strict=True):
        upload_format, channel_count, symbols, _ = rows[0]
        print_row(upload_format, f"{channel_count:,}", f"{symbols:,}", f"{fmean(row[-1] for row in rows):.3f}")


def report_airtime() -> None:
    """Print the airtime and the held-out quality with and without scheduling by link rate."""
    print_header("Run", "Symbols", "Milliseconds on the air", "Held-out quality")
    jobs = [(overrides, seed) for overrides in _AIRTIME_CASES.values() for seed in SEEDS]
    results = run_in_parallel(_measure_airtime, jobs)
    for name, case_results in zip(_AIRTIME_CASES, batched(results, len(SEEDS), strict=True), strict=True):
        symbols, airtimes, qualities = zip(*case_results, strict=True)
        milliseconds = ", ".join(f"{1000 * seconds:,.0f}" for seconds in airtimes)
        print_row(name, f"{fmean(symbols):,.0f}", milliseconds, format_by_seed(qualities))


def _train_thrifty(path: Path, seed: int) -> tuple[int, float, float]:
    """Return the symbols sent, and the held-out qualities of the model and of a sweep of equal cost."""
    settings, client_datasets = load_site(path, seed, _THRIFTY_PRESET)
    trainer = train_to_completion(settings, client_datasets)
    sweep = get_scheme("interpolated_sweep")._replace(probe_length=get_equal_cost_length(settings))
    schemes = [create_model_scheme(trainer.network), sweep]
    model_quality, sweep_quality = compute_held_out_qualities(settings, client_datasets, schemes)
    return trainer.meter.count_symbols(), model_quality, sweep_quality


def _score_uploads(seed: int, generic_weights: Values) -> list[tuple[str, int, int, float]]:
    """Return the format, the channel count, the symbols and the held-out quality of each upload.

    The initial weights and the schedule are selected on the held-out positions, which favours the upload.
    """
    settings, client_datasets = load_site(MUNICH_SQUARE, seed, _THRIFTY_PRESET)
    initial_networks = [None, create_network_with_weights(settings, generic_weights)]
    rows = []
    for upload_format, paths in _UPLOADED_PATHS_BY_FORMAT.items():
        task = create_task(settings.model_copy(update={"uploaded_paths": paths}))
        for channel_count in _UPLOAD_CHANNEL_COUNTS:
            trainers = [
                train_on_upload(create_task(schedule, client_datasets), channel_count, network)
                for schedule in task.get_upload_schedules(channel_count)
                for network in initial_networks
            ]
            schemes = [create_model_scheme(trainer.network) for trainer in trainers]
            best_quality = max(compute_held_out_qualities(settings, client_datasets, schemes))
            rows.append((upload_format, channel_count, trainers[0].meter.count_symbols(), best_quality))
    return rows


def _measure_airtime(overrides: dict[str, object], seed: int) -> tuple[int, float, float]:
    """Return the symbols sent, the airtime in seconds and the held-out quality."""
    settings, client_datasets = load_site(MUNICH_SQUARE, seed, "probing", **overrides)
    trainer = train_to_completion(settings, client_datasets)
    (held_out_quality,) = compute_held_out_qualities(settings, client_datasets, [create_model_scheme(trainer.network)])
    return trainer.meter.count_symbols(), trainer.meter.get_airtime_seconds() or 0, held_out_quality
