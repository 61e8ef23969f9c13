"""Load ray-traced sites, and train and score models without a run directory."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from fedspim.config.groups import Settings
from fedspim.config.presets import get_preset_values
from fedspim.config.source import DataSource
from fedspim.core.process import get_child_context
from fedspim.data.splits import ClientDatasets, load_client_datasets
from fedspim.evaluation.scheme import Scheme
from fedspim.server.federated import FederatedTrainer
from fedspim.server.rounds import train_unrecorded
from fedspim.tasks.probing.search_comparison import SearchComparison
from fedspim.workflows.in_process import create_federated_trainer

from .tools import DATA_DIRECTORY

MUNICH_SQUARE = DATA_DIRECTORY / "munich_square_28ghz_paths.npz"
# Further site files, as scripts/examples/trace_site.py writes them.
OTHER_SITES = sorted(Path(os.environ["SITES"]).glob("*.npz")) if "SITES" in os.environ else []
SEEDS = (0, 1, 2)


def load_site(path: Path, seed: int, preset: str = "probing", **overrides: Any) -> tuple[Settings, ClientDatasets]:
    """Return the settings and the client datasets for the site file at `path`."""
    return load_client_datasets(DataSource(path=path), get_preset_values(preset) | overrides | {"seed": seed})


def train_to_completion(settings: Settings, client_datasets: ClientDatasets | None) -> FederatedTrainer:
    """Run all federated rounds, and return the trainer, whose meter includes the final broadcast."""
    trainer = create_federated_trainer(settings, client_datasets)
    train_unrecorded(trainer, settings.rounds)
    trainer.finish()
    return trainer


def compute_held_out_qualities(
    settings: Settings, client_datasets: ClientDatasets, schemes: Sequence[Scheme]
) -> list[float]:
    """Return each scheme's single-user rate on the held-out positions, over that of the best beam."""
    return list(map(SearchComparison(settings, client_datasets).compute_quality, schemes))


def run_in_parallel[T](function: Callable[..., T], jobs: Iterable[tuple[Any, ...]]) -> list[T]:
    """Return `function(*job)` for each job, computed by one process per core."""
    with ProcessPoolExecutor(mp_context=get_child_context()) as pool:
        return list(pool.map(function, *zip(*jobs, strict=True)))


def format_by_seed(values: Iterable[float]) -> str:
    """Format one value per seed as a table cell."""
    return ", ".join(f"{value:.3f}" for value in values)
