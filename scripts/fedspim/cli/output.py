"""Format the results of the workflows for the terminal."""

from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedspim.report.text import format_probing_table, format_rsrp_table, format_table
from fedspim.workflows.score import REFERENCE_KEY, RunScores
from fedspim.workflows.score_rsrp import RsrpScores

if TYPE_CHECKING:  # Importing it loads Matplotlib, which `fedspim score` does not need.
    from fedspim.workflows.reproduce.claims import Claim


def format_run_scores(scores: RunScores) -> str:
    """Return the output of `fedspim score`: the conditions, the table of schemes, and any table of beam searches."""
    settings = scores.settings
    lines = [_describe_conditions(scores)]
    if settings.pilot_length:
        pilots, feedback = scores.link_overhead
        lines.append(f"Each coherence block also takes {pilots:,} symbols of pilots, and {feedback:,} of feedback.")
    rows = [_format_scheme_row(scores, key) for key in scores.results]
    lines.append(format_table([list(rows[0]), *(list(row.values()) for row in rows)]))
    if scores.search_results:
        lines += ["", format_probing_table(scores.search_results, settings, _get_quality_kind(scores))]
    return "\n".join(lines)


def format_rsrp_scores(scores: RsrpScores) -> str:
    """Return the output of `fedspim score` for a model that learned from RSRP."""
    slot_count = next(iter(scores.schemes.values())).accuracy.scored_slots
    conditions = f"On {slot_count:,} held-out slots."
    if not scores.is_held_out:
        conditions = f"On all {slot_count:,} slots. No digest of the run matches them, so it may have trained on some."
    return f"{conditions}\n{format_rsrp_table(scores.schemes)}"


def print_claims(claims: list[Claim]) -> None:
    """Print the claims as a table. Its cells are sentences, so they are wrapped to the width of the terminal."""
    table = Table("The paper's claim", "Our figure", "Verdict", show_lines=True)
    for claim in claims:
        table.add_row(*map(Text, claim))
    Console().print(table)


def _describe_conditions(scores: RunScores) -> str:
    settings = scores.settings
    snr = f"{settings.snr_db:g} dB"
    if settings.path_loss is True:
        snr += " for the median channel"
    if scores.channel_count is None:
        channels = f"{settings.trials:,} simulated trials"
    else:
        channels = f"{scores.channel_count:,} {'held-out channels' if scores.is_held_out else 'channels'}"
    estimates = f"estimates at {settings.sweep_snr_db:.3g} dB"
    if scores.has_file_estimates:
        estimates = "the files' own estimates"
    return f"Bit/s/Hz at {snr} on {channels}, with {estimates}. Quality is the share of the second row."


def _format_scheme_row(scores: RunScores, key: str) -> dict[str, str]:
    """Return the cells of scheme `key`, by column title."""
    result = scores.results[key]
    user_count = scores.settings.users
    row = {
        "": result.label,
        "channel": "exact" if result.sees_exact_channel else scores.schemes[key].input_kind,
        "chains": str(result.receive_chains),
    }
    if rates := scores.single_user_rates:
        row["a user alone"] = f"{rates[key]:.3f}"
        row[f"{_get_quality_kind(scores)} quality"] = f"{rates[key] / rates[REFERENCE_KEY]:.4f}"
    return row | {
        f"{user_count} users together": f"{result.spectral_efficiency:.2f} ± {result.spectral_efficiency_interval:.2f}",
        "quality": f"{result.quality:.4f}",
        "mean user": f"{result.spectral_efficiency / user_count:.2f}",
        "5th percentile": f"{result.fifth_percentile:.2f}",
    }


def _get_quality_kind(scores: RunScores) -> str:
    return "held-out" if scores.is_held_out else "lone-user"
