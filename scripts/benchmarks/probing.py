"""The quality of beams from a few probes on a ray-traced site, against every alternative, and their speed."""

import tomllib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from fedspim import api
from fedspim.client.user import User
from fedspim.config.presets import get_preset_values
from fedspim.config.resolution import check_settings
from fedspim.data.splits import ClientDatasets
from fedspim.evaluation.scheme import create_model_scheme
from fedspim.evaluation.schemes import create_hierarchical_search
from fedspim.federation.compression import Values
from fedspim.learning.network import Network
from fedspim.learning.optimizer import Optimizer
from fedspim.radio.arrays import Complex, Indices
from fedspim.server.trainer import Trainer
from fedspim.storage.records import ProbingScheme
from fedspim.tasks.beams.upload import count_pool_channels
from fedspim.tasks.factory import create_task
from fedspim.tasks.models import create_initial_network, create_network_with_weights
from fedspim.tasks.probing.search_comparison import SearchComparison, create_matching_scheme, get_search_baselines
from fedspim.workflows.smallest_upload import train_on_upload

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
from .tools import EXAMPLES_DIRECTORY, measure_time, print_header, print_row

_FINE_TUNING_LEARNING_RATES = (0.002, 0.01, 0.05)
_GENERIC_PROBE_COUNTS = (16, 32)
_PROBE_COUNTS_BY_SNR_DB = {20: (8, 16, 32, 64), 10: (16, 32, 64)}
_SCORE_TITLES = ("Held-out quality", "8 users", "Net of pilots", "5th percentile")
SearchResult = tuple[int, ProbingScheme]  # The training symbols, and the scores


@api.register_channel_model("generic")
def _draw_generic_channels(cell: api.Cell, users: Indices, rng: np.random.Generator) -> Complex:
    """Draw three paths in any direction: the first from −18 to 6 dB, and each next one up to 15 dB weaker."""
    shape = (*users.shape, 3)
    drops_db = np.concatenate([24 * rng.random((*users.shape, 1)) ** 2, 15 * rng.random((*users.shape, 2))], axis=-1)
    arrivals, departures = (array.responses(rng.uniform(-1, 1, shape)) for array in (cell.rx_array, cell.tx_array))
    amplitudes = 10 ** ((6 - drops_db.cumsum(axis=-1)[..., None, :]) / 20)
    return np.asarray(arrivals * amplitudes @ departures.mT.conj())


def report() -> None:
    """Print the scores of federated training and of the other training methods on the Munich square."""
    name = MUNICH_SQUARE.name
    _start_score_table(f"On {name}: the held-out quality for seeds {SEEDS}, and the mean bit/s/Hz of 8 users together.")
    generic_weights = run_in_parallel(train_generic_weights, [("probing", count) for count in _GENERIC_PROBE_COUNTS])
    jobs = [(seed, generic_weights) for seed in SEEDS]
    for results in zip(*run_in_parallel(_compare_training_methods, jobs), strict=True):
        _print_results(results[0][1].label, results)


def report_probe_counts() -> None:
    """Print the scores of the model against the number of probes, and those of the searches, at two SNRs."""
    _start_score_table("A model for each SNR and number of probes, and the searches, each at its best pilot length.")
    for snr_db, counts in _PROBE_COUNTS_BY_SNR_DB.items():
        for count in counts:
            _report_model(MUNICH_SQUARE, {"probes": count, "snr_db": snr_db}, f"{snr_db} dB")
        _report_searches(MUNICH_SQUARE, {"snr_db": snr_db}, f"{snr_db} dB")


def report_sites() -> None:
    """Print the scores of the model and of the searches on each site in $SITES."""
    _start_score_table("The sites in $SITES, with every scheme at its best pilot length.")
    for path in OTHER_SITES:
        _report_model(path, {}, path.stem)
        _report_searches(path, {}, path.stem)


def report_grid_free() -> None:
    """Print the scores of the grid-free network of scripts/examples/grid_free.py."""
    _start_score_table(
        "Heng and Andrews' network, trained centrally on all training channels, at its best pilot length."
    )
    results = run_in_parallel(_train_grid_free, [(1, seed) for seed in SEEDS] + [(2, 0)])
    _print_results("Trying two beams", results[:-1])
    _print_results("The same after half as many steps, on seed 0", results[-1:])


def report_speed() -> None:
    """Print the time to compute precoders from received powers, for several arrays and batch sizes."""
    print("Microseconds a user through `api.precoders_from_powers`, on one thread.\n")
    print_header("Array", "Probes", "1 user", "1,000 users", "100,000 users")
    for overrides in ({}, {"probes": 32}, {"tx_rows": 8}, {"tx_antennas": 256}):
        settings = check_settings(get_preset_values("probing") | overrides)
        model = create_initial_network(settings)
        powers = np.random.default_rng(0).gamma(0.5, 100, (100_000, settings.probes)) + settings.rx_antennas
        times = [measure_time(partial(api.precoders_from_powers, powers[:n], model), n)[0] for n in (1, 1000, 100_000)]
        shape = f"{settings.tx_rows} × {settings.tx_antennas // settings.tx_rows}"
        print_row(shape, settings.probes, *(f"{1000 * milliseconds:.1f}" for milliseconds in times))


def train_generic_weights(preset: str = "probing", probes: int = 16) -> Values:
    """Return the weights of the network of `preset`, trained as the probing preset on exact generic channels."""
    values = get_preset_values("probing") | {"hidden_units": get_preset_values(preset).get("hidden_units", 32)}
    values |= {"channel_model": "generic", "seed": 100, "probes": probes, "train_on": "given"}
    return train_to_completion(check_settings(values), None).network.weights()


def _start_score_table(caption: str) -> None:
    print(f"{caption}\n")
    print_header("Scheme", "Training symbols", "Beams × symbols", *_SCORE_TITLES)


def _print_results(label: str, results_by_seed: Sequence[SearchResult]) -> None:
    scores = [score for _, score in results_by_seed]
    searches = ", ".join(dict.fromkeys(f"{score.probes} × {score.probe_length}" for score in scores))
    qualities = format_by_seed(score.held_out_quality for score in scores)
    fields = "spectral_efficiency", "net_spectral_efficiency", "fifth_percentile"
    means = [f"{fmean(getattr(score, field) for score in scores):.2f}" for field in fields]
    print_row(label, f"{results_by_seed[0][0]:,}", searches, qualities, *means)


def _report_model(path: Path, overrides: dict[str, Any], prefix: str) -> None:
    _print_results(f"{prefix}: learned", run_in_parallel(_train_and_score, [(path, overrides, seed) for seed in SEEDS]))


def _report_searches(path: Path, overrides: dict[str, Any], prefix: str) -> None:
    for results in zip(*run_in_parallel(_compare_searches, [(path, overrides, seed) for seed in SEEDS]), strict=True):
        _print_results(f"{prefix}: {results[0][1].label}", results)


def _train_and_score(path: Path, overrides: dict[str, Any], seed: int) -> SearchResult:
    settings, client_datasets = load_site(path, seed, **overrides)
    return _score_tuned_model(train_to_completion(settings, client_datasets), client_datasets)


def _score_tuned_model(trainer: Trainer, client_datasets: ClientDatasets) -> SearchResult:
    comparison = SearchComparison(trainer.network.settings, client_datasets)
    scheme = comparison.select_best_variant([create_model_scheme(trainer.network)])
    return trainer.meter.count_symbols(), comparison.compare({"model": scheme})["model"]


def _compare_searches(path: Path, overrides: dict[str, Any], seed: int) -> list[SearchResult]:
    """Score each search that needs no training, with its best beam count and its best pilot length."""
    settings, client_datasets = load_site(path, seed, **overrides)
    variants = {name: [scheme] for name, scheme in get_search_baselines(settings).items()}
    variants["hierarchical"] = [create_hierarchical_search(wide, narrow) for wide in (16, 32) for narrow in (2, 4, 8)]
    for name in ("designed", "random"):
        variants[name] = [create_matching_scheme(settings, count, name == "designed") for count in (16, 32, 64)]
    comparison = SearchComparison(settings, client_datasets)
    schemes = {name: comparison.select_best_variant(candidates) for name, candidates in variants.items()}
    return [(0, score) for score in comparison.compare(schemes).values()]


def _compare_training_methods(seed: int, generic_weights: Sequence[Values]) -> list[SearchResult]:
    """`generic_weights` has one entry for each of `_GENERIC_PROBE_COUNTS`."""
    settings, client_datasets = load_site(MUNICH_SQUARE, seed)
    training_count = sum(count_pool_channels(settings, client_datasets)[1])
    thrifty_settings = check_settings(settings.model_dump() | get_preset_values("thrifty"))
    exact_settings = settings.model_copy(update={"train_on": "given"})
    path_settings = settings.model_copy(update={"uploaded_paths": 2})
    shuffled_datasets = [replace(item, matrices=_shuffle_directions(item.matrices)) for item in client_datasets]
    trainers: dict[str, Trainer] = {
        "Federated": train_to_completion(settings, client_datasets),
        "Federated, thrifty": train_to_completion(thrifty_settings, client_datasets),
        "Federated, on exact channels": train_to_completion(exact_settings, client_datasets),
        "Centralized, from matrices": train_on_upload(create_task(settings, client_datasets), training_count),
        "Centralized, from 2 paths a channel": train_on_upload(
            create_task(path_settings, client_datasets), training_count
        ),
        "Federated on shuffled directions": train_to_completion(settings, shuffled_datasets),
    }
    generic_networks = [
        create_network_with_weights(settings.model_copy(update={"probes": count}), weights)
        for count, weights in zip(_GENERIC_PROBE_COUNTS, generic_weights, strict=True)
    ]
    comparison = SearchComparison(settings, client_datasets)
    schemes = {label: create_model_scheme(trainer.network, label) for label, trainer in trainers.items()}
    for network in generic_networks:
        label = f"Trained on generic channels, {network.settings.probes} probes"
        schemes[label] = comparison.select_best_variant([create_model_scheme(network, label)])
    label = "Generic, fine-tuned by the best lone user"
    fine_tuned_network = _train_on_best_client(generic_networks[0], client_datasets)
    schemes[label] = comparison.select_best_variant([create_model_scheme(fine_tuned_network, label)])
    return [
        (trainers[label].meter.count_symbols() if label in trainers else 0, score)
        for label, score in comparison.compare(schemes).items()
    ]


def _shuffle_directions(matrices: Complex) -> Complex:
    """Shift each of `matrices` [n, K, N_R, N_T] to a random direction, which removes the structure of the site."""
    shifts = np.random.default_rng(0).uniform(-1, 1, (len(matrices), 1, 1, 1))
    return np.asarray(matrices * np.exp(1j * np.pi * shifts * np.arange(matrices.shape[-1])))


def _train_on_best_client(generic_network: Network, client_datasets: ClientDatasets) -> Network:
    """Fine-tune on each single client at each learning rate, and return the best on all held-out positions."""
    settings = generic_network.settings.model_copy(update={"dropout": 0.0, "rounds": 20})
    networks = []
    for user, client_dataset in enumerate(client_datasets):
        learner = User(settings, user, client_dataset).learner
        for learning_rate in _FINE_TUNING_LEARNING_RATES:
            optimizer = Optimizer(settings.model_copy(update={"learning_rate": learning_rate}))
            weights = torch.from_numpy(generic_network.weights())
            state = optimizer.initial_state(weights)
            for step in range(1, settings.rounds + 1):
                optimizer.step(weights, state, learner.gradient(weights, step), step)
            networks.append(create_network_with_weights(settings, weights.numpy()))
    qualities = compute_held_out_qualities(settings, client_datasets, list(map(create_model_scheme, networks)))
    return networks[int(np.argmax(qualities))]


def _train_grid_free(round_divisor: int, seed: int) -> SearchResult:
    api.load_plugin(EXAMPLES_DIRECTORY / "grid_free.py")
    overrides = tomllib.loads((EXAMPLES_DIRECTORY / "grid_free.toml").read_text(encoding="utf-8"))
    overrides["rounds"] //= round_divisor
    settings, client_datasets = load_site(MUNICH_SQUARE, seed, **overrides)
    training_count = sum(count_pool_channels(settings, client_datasets)[1])
    return _score_tuned_model(train_on_upload(create_task(settings, client_datasets), training_count), client_datasets)
