"""The self-contained HTML report of one or more runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedspim.core.errors import FedspimError
from fedspim.core.files import write_atomically
from fedspim.report.assumptions import describe_run_assumptions
from fedspim.report.comparison import build_comparison
from fedspim.report.exports import encode_chart, encode_figure, render_template
from fedspim.report.panels import (
    build_beam_pattern_panels,
    build_overhead_panel,
    build_quality_panel,
    build_snr_panels,
    build_user_panels,
    get_curve_style,
)
from fedspim.report.probing import build_search_panels, draw_probe_patterns, draw_site_maps
from fedspim.report.rsrp import build_cdf_panel, render_rsrp_sections
from fedspim.report.runs import SCENARIO_SETTINGS, FinishedRun, Run, find_differing_keys, has_same_data

_SIGNATURE = b'<meta name="generator" content="fedspim'


def require_replaceable(path: Path) -> None:
    """Raise `FedspimError` if `path` exists and is not an earlier report."""
    if path.exists():
        with path.open("rb") as file:
            if _SIGNATURE not in file.read(1024):
                raise FedspimError(f"{path} exists and is not a fedspim report: choose another --out")


def write_page(runs: Sequence[Run], path: Path) -> None:
    """Write the report of `runs`, which must have distinct names. The others are compared with the first."""
    finished_runs = [run for run in runs if isinstance(run, FinishedRun)]
    all_settings = [run.settings for run in runs]
    setting_values = {
        run.name: {key: _format_setting(value) for key, value in run.settings.model_dump().items()} for run in runs
    }
    # A plugin's settings may be absent from some runs.
    setting_keys = list(dict.fromkeys(key for values in setting_values.values() for key in values))
    if len({bool(settings.measured_beams) for settings in all_settings}) > 1:
        raise FedspimError("runs on RSRP and runs on channels share no metric: write a report for each kind")
    sections = (
        {"rsrp": render_rsrp_sections(runs)} if all_settings[0].measured_beams else _render_channel_sections(runs)
    )
    page = render_template(
        "page.html",
        runs=runs,
        finished_runs=finished_runs,
        colours={run.name: get_curve_style(index).colour for index, run in enumerate(runs)},
        scenario_differences={
            run.name: find_differing_keys([all_settings[0], run.settings], SCENARIO_SETTINGS) for run in runs
        },
        has_other_data={run.name: not has_same_data(runs[0], run) for run in runs},
        setting_values=setting_values,
        setting_keys=setting_keys,
        differing_keys=find_differing_keys(all_settings, setting_keys),
        **sections,
    )
    with write_atomically(path) as file:
        file.write(page.encode(errors="replace"))


def _render_channel_sections(runs: Sequence[Run]) -> dict[str, Any]:
    """Return the values of channels.html."""
    finished_runs = [run for run in runs if isinstance(run, FinishedRun)]
    has_rounds = any(len(run.rounds) > 1 for run in runs)
    accuracies = {run.name: run.summary.accuracy if isinstance(run, FinishedRun) else None for run in runs}
    return {
        "rsrp": None,
        "comparisons": {run.name: build_comparison(run, finished_runs) for run in finished_runs},
        "assumptions": {run.name: describe_run_assumptions(run) for run in finished_runs},
        "progress_chart": encode_chart([build_overhead_panel(runs), build_quality_panel(runs)]) if has_rounds else None,
        "user_chart": encode_chart(build_user_panels(runs), height_inches=2.2) if finished_runs else None,
        "cdf_chart": encode_chart([build_cdf_panel(accuracies, {})], 2.2) if any(accuracies.values()) else None,
        "charts": _render_run_charts(finished_runs),
    }


def _render_run_charts(runs: Sequence[FinishedRun]) -> dict[str, dict[str, str]]:
    """Return the charts of the stored baselines as data URIs, by kind and then by run name."""
    charts: dict[str, dict[str, str]] = {kind: {} for kind in ("snr", "beams", "search", "probes", "site")}
    for run in runs:
        if snr_curves := run.baselines.efficiency_by_snr:
            charts["snr"][run.name] = encode_chart(build_snr_panels(snr_curves), height_inches=2.6)
        if beam_patterns := run.baselines.beam_patterns:
            charts["beams"][run.name] = encode_chart(build_beam_pattern_panels(beam_patterns), height_inches=2.1)
        if probing := run.baselines.probing:
            charts["search"][run.name] = encode_chart(build_search_panels(probing))
            charts["probes"][run.name] = encode_figure(draw_probe_patterns(probing))
            if probing.site:
                charts["site"][run.name] = encode_figure(draw_site_maps(probing))
    return charts


def _format_setting(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(f"{item:g}" if isinstance(item, float) else _format_setting(item) for item in value)
    return str(value).lower()
