"""Validate the settings, run the study, and write its figures and tables."""

import logging
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from fedspim.config.groups import Settings
from fedspim.core.errors import FedspimError
from fedspim.evaluation.statistics import compute_ci_half_width
from fedspim.report.exports import write_csv, write_figure
from fedspim.report.page import write_page
from fedspim.runs.reader import REPORT_FILE
from fedspim.runs.writer import create_results_directory
from fedspim.tasks.factory import create_task
from fedspim.tasks.plugin_checks import require_registered
from fedspim.workflows.reproduce.claims import Claim, check_claims, render_text
from fedspim.workflows.reproduce.experiments import SNRS_DB
from fedspim.workflows.reproduce.figures import create_figures
from fedspim.workflows.reproduce.runs import create_run_plans
from fedspim.workflows.reproduce.study import Study, run_study
from fedspim.workflows.reproduce.uncalibrated import TABLE_ESTIMATE_SNR_DB

logger = logging.getLogger(__name__)

_REQUIRED_SETTINGS = {
    "channel_model": "paper",
    "paths": 2,
    "tx_rows": 1,
    "subcarriers": 1,
    "spim": "uniform",
    "measured_beams": 0,
}


class Reproduction(NamedTuple):
    study: Study
    claims: list[Claim]
    output_directory: Path


def reproduce_paper(
    settings: Settings, output_directory: Path | None, paper_run: Path | None, paper_network: bool = True
) -> Reproduction:
    """Run the study, and write the files that docs/reproduce.md lists.

    `paper_network` also trains the paper's network. `paper_run` is a finished run of it with dropout, which is reused.
    """
    _validate_settings(settings)
    plans = create_run_plans(settings, paper_run, paper_network)
    output_directory = create_results_directory(settings, output_directory, "_reproduce")
    logger.info(f"Reproducing the paper on {settings.trials:,} trials. Writing to {output_directory}")

    study = run_study(settings, output_directory, plans, paper_run)
    for name, panels in create_figures(study).items():
        write_figure(output_directory, name, panels)
    claims = check_claims(study)
    _write_tables(output_directory, study, claims)
    write_page(list(study.runs.values()), output_directory / REPORT_FILE)
    return Reproduction(study, claims, output_directory)


def _validate_settings(settings: Settings) -> None:
    require_registered(settings)
    for key, required_value in _REQUIRED_SETTINGS.items():
        if (value := getattr(settings, key)) != required_value:
            hint = "They show adaptive SPIM beside it" if key == "spim" else "Compare others with `fedspim sweep`"
            raise FedspimError(f"the paper's figures are for {key} = {required_value}, not {value}. {hint}")
    create_task(settings).require_pool_fits()


def _write_tables(output_directory: Path, study: Study, claims: list[Claim]) -> None:
    scheme_rows = list(_iter_scheme_rows(study))
    uncalibrated_rows = list(_iter_uncalibrated_rows(study))
    for name, rows in (("schemes", scheme_rows), ("uncalibrated_schemes", uncalibrated_rows)):
        write_csv(output_directory / f"{name}.csv", [list(rows[0]), *(list(row.values()) for row in rows)])
    write_csv(output_directory / "claims.csv", [Claim._fields, *claims])
    markdown = render_text(
        files().joinpath("claims.md.jinja").read_text(encoding="utf-8"),
        claims=claims,
        settings=study.settings,
        snrs_db=SNRS_DB,
        estimate_snr_db=study.settings.sweep_snr_db,
        scheme_rows=scheme_rows,
        uncalibrated_snr_db=TABLE_ESTIMATE_SNR_DB,
        uncalibrated_rows=uncalibrated_rows,
    )
    (output_directory / "claims.md").write_text(markdown, encoding="utf-8")


def _iter_scheme_rows(study: Study) -> Iterator[dict[str, object]]:
    for key, result in study.by_snr.items():
        scores = result.scores
        for snr_db, rates, index_bits in zip(SNRS_DB, scores.spectral_efficiency, scores.index_bits, strict=True):
            yield {
                "scheme": key,
                "label": result.label,
                "receive_chains": result.receive_chains,
                "channel": "exact" if result.sees_exact_channel else "estimate",
                "snr_db": snr_db,
                "spectral_efficiency": rates.mean(),
                "interval": compute_ci_half_width(rates),
                "index_bits": index_bits.mean(),
                "recovery": result.recovery,
            }


def _iter_uncalibrated_rows(study: Study) -> Iterator[dict[str, object]]:
    for key, result in study.uncalibrated.by_estimate_snr[TABLE_ESTIMATE_SNR_DB].items():
        yield {
            "key": key,
            "label": result.label,
            "symbols": study.uncalibrated.symbols[key],
            "quality": result.quality,
            "interval": result.quality_interval,
            "recovery": result.recovery,
        }
