"""The metered runs: three training variants, for the configured network and for the paper's."""

import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from fedspim.config.groups import Settings, TrainingSettings
from fedspim.config.presets import PRESETS
from fedspim.config.resolution import check_settings
from fedspim.core.errors import FedspimError
from fedspim.core.plugins import get_loaded_plugins
from fedspim.report.runs import CELL_SETTINGS, find_differing_keys
from fedspim.runs.reader import RunReader


class RunPlan(NamedTuple):
    """A run of `fedspim COMMAND`, with `overrides` applied to the study's settings."""

    label: str
    command: str
    overrides: dict[str, Any]


VARIANTS = {
    "federated": RunPlan("Federated, with dropout", "run", {}),
    "no_dropout": RunPlan("Federated, without dropout", "run", {"dropout": 0.0}),
    "centralized": RunPlan("Centralized", "centralized", {}),
}
# By variant, the key of the run of the paper's network. The configured network's runs use the variant as their key.
PAPER_KEYS = {"federated": "paper_network", "no_dropout": "paper_no_dropout", "centralized": "paper_centralized"}
RUN_LABELS = {variant: plan.label for variant, plan in VARIANTS.items()} | {
    PAPER_KEYS[variant]: f"The paper's network, {plan.label.lower()}" for variant, plan in VARIANTS.items()
}


def create_run_plans(settings: Settings, paper_run: Path | None, paper_network: bool) -> dict[str, RunPlan]:
    """Return the runs to train, by key. `paper_run` replaces the run of the paper's network with dropout."""
    if paper_run:
        _validate_paper_run(settings, paper_run)
    if not paper_network:
        return VARIANTS
    # Only `rounds` and `batch_size` carry over. The other training settings were tuned for another network.
    overrides = TrainingSettings().model_dump(exclude={"rounds", "batch_size"}) | PRESETS["paper"]
    try:
        check_settings(settings.model_dump() | overrides)
    except FedspimError as error:
        raise FedspimError(f"{error}: leave the paper's network out with --no-paper-network") from None
    return VARIANTS | {
        key: RunPlan(RUN_LABELS[key], VARIANTS[variant].command, overrides | VARIANTS[variant].overrides)
        for variant, key in PAPER_KEYS.items()
        if variant != "federated" or not paper_run
    }


def execute_run(plan: RunPlan, config_path: Path, run_directory: Path) -> None:
    """Run the plan's command in a subprocess, since gRPC is not fork-safe and this process later forks workers."""
    command = [sys.executable, "-P", "-m", "fedspim.cli", plan.command]
    command += [f"--config={config_path}", f"--out={run_directory}"]
    command += [f"--plugin={plugin}" for plugin in get_loaded_plugins()]
    command += [f"--set={key}={value}" for key, value in plan.overrides.items()]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise FedspimError(f"`fedspim {plan.command}` failed: {result.stderr.removeprefix('fedspim: ')}")


def _validate_paper_run(settings: Settings, run_directory: Path) -> None:
    reader = RunReader(run_directory)
    reader.get_model_path()  # Raises if the run has no model.
    outcome = reader.read_outcome()
    if reader.settings.model != "paper" or getattr(outcome, "mode", None) != "federated":
        raise FedspimError(f"{run_directory} is not a finished run of `fedspim run --preset paper`")
    if getattr(outcome, "from_files", False):
        raise FedspimError(f"{run_directory} was trained on files, but the paper's figures are for simulated channels")
    # Earlier formats store other values for these two keys, which are equivalent on simulated narrowband channels.
    normalized_settings = [
        compared.model_copy(update={"path_loss": compared.path_loss is True, "beam_per_subcarrier": False})
        for compared in (settings, reader.settings)
    ]
    if keys := find_differing_keys(normalized_settings, CELL_SETTINGS):
        raise FedspimError(f"{run_directory} was trained for another scenario: it differs in {', '.join(keys)}")
