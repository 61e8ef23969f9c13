"""Terminal text for a run: its table of rounds, its summary and its table of beam searches."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest

from fedspim.config.groups import Settings
from fedspim.storage.records import ProbingScheme, Round, RsrpScheme, Summary

_LINE_WIDTH = 100


def format_table(rows: Sequence[Sequence[str]], min_widths: Sequence[int] = ()) -> str:
    """Format `rows` as a table whose first column is left-aligned and whose other columns are right-aligned."""
    cell_widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    widths = list(map(max, zip_longest(cell_widths, min_widths, fillvalue=0)))
    return "\n".join(
        "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)]).rstrip()
        for label, *cells in rows
    )


def format_ratio(numerator: int, denominator: int) -> str:
    """Format a ratio of symbol counts with at least three significant digits, as in `22.6x`."""
    if denominator == 0:
        return "-"
    if numerator == 0:
        return "0"
    ratio = numerator / denominator
    return f"{ratio:,.0f}x" if ratio >= 99.95 else f"{ratio:#.3g}x"


class RoundTable:
    """The table of rounds. Its columns depend only on the first row, so that each round can be printed on arrival."""

    def __init__(self, first_row: Round, settings: Settings) -> None:
        self._first_row = first_row
        self._round_count = settings.rounds
        self._is_rsrp = bool(settings.measured_beams)
        self._is_simulated = first_row.spectral_efficiency is not None
        columns = [  # The two lines of the title, and the minimum width
            ("", "round", 2 * len(str(settings.rounds)) + 1),
            ("", "users", 0),
            ("symbols", "down", 9),
            ("symbols", "up", 9),
            ("total", "so far", 11),
            ("raw", "upload", 11),
            ("upload", "/ total", 0),
            ("", "loss", 7),
        ]
        if self._is_rsrp:
            columns += [("RSRP", "diff. dB", 0), ("", "Top-1", 0)]
        else:
            columns += [("bit/s/Hz", "all users" if self._is_simulated else "a user", 0), ("round", "quality", 0)]
        *self._titles, _ = zip(*columns, strict=True)
        self._widths = [max(len(upper), len(lower), min_width) for upper, lower, min_width in columns]

    def format_header(self) -> str:
        """Return the explanation of the columns, and their titles."""
        explanation = (
            "A symbol is one number sent. The raw upload is what centralized learning would send: each training "
        )
        if self._is_rsrp:
            explanation += (
                "sweep once. The RSRP difference is the dB by which the predicted beam is weaker than the best, and "
                "Top-1 the share of slots in which it is the best, both on a small held-out sample."
            )
        else:
            explanation += (
                f"channel once. The paper's formula gives {self._first_row.centralized_symbols:,} centralized symbols, "
                "since it uploads every noisy copy. Round quality is the model's bit/s/Hz over the model-based "
                "reference's, on a small sample."
            )
        return "\n".join([textwrap.fill(explanation, _LINE_WIDTH), "", *map(self._format_cells, self._titles)])

    def format_row(self, row: Round) -> str:
        """Return the line for `row`, followed by any missing or rejected clients."""
        symbol_counts = row.downlink_symbols, row.uplink_symbols, row.total_symbols, row.raw_upload_symbols
        measure = row.rsrp_difference_db if self._is_rsrp else row.held_out_rate
        cells = [
            f"{row.round}/{self._round_count}",
            str(row.users),
            *(f"{count:,}" for count in symbol_counts),
            format_ratio(row.raw_upload_symbols, row.total_symbols),
            _format_number(row.loss, 3),
            _format_number(row.spectral_efficiency, 2) if self._is_simulated else _format_number(measure, 3),
            _format_number(row.round_score, 3),
        ]
        absences = {"missing": row.missing, "rejected": row.rejected}
        return self._format_cells(cells) + "".join(f"  {kind} {users}" for kind, users in absences.items() if users)

    def _format_cells(self, cells: Sequence[str]) -> str:
        return format_table([[cells[0].rjust(self._widths[0]), *cells[1:]]], self._widths)


def format_summary(summary: Summary) -> str:
    """Return the text that ends a run: its warnings, its overhead and its scores."""
    lines = [textwrap.fill(f"Warning: {warning}", _LINE_WIDTH) for warning in summary.warnings]
    lines.append(
        f"Summary: {summary.rounds} {summary.mode} rounds, {summary.users} users, {summary.parameters:,} parameters"
    )
    if summary.incomplete_rounds:
        lines.append(f"Users were missing or rejected in {summary.incomplete_rounds} rounds.")
    lines += _iter_overhead_lines(summary)
    lines += _iter_single_user_lines(summary)
    lines += _iter_multi_user_lines(summary)
    lines += _iter_accuracy_lines(summary)
    return "\n".join(lines)


def describe_model_input(summary: Summary) -> str:
    """Describe the measurements from which the model chose its beams when it was scored."""
    if summary.probes:
        return f"{summary.probes} probes"
    return "the files' estimates" if summary.estimates_from_files else f"estimates at {summary.estimate_snr_db:.3g} dB"


def _iter_overhead_lines(summary: Summary) -> Iterator[str]:
    yield "Symbols sent"
    yield _format_entry("down", f"{summary.downlink_symbols:,}")
    yield _format_entry("up", f"{summary.uplink_symbols:,}")
    yield _format_entry("final broadcast", f"{summary.broadcast_symbols:,}")
    yield _format_entry("total", f"{summary.total_symbols:,}", f"{summary.total_bytes:,} bytes")
    if summary.control_bytes is not None:
        yield _format_entry("besides, for control", "", f"{summary.control_bytes:,} bytes")
    yield "Symbols to train the same model on the same data"
    upload_ratio = format_ratio(summary.raw_upload_symbols, summary.total_symbols)
    yield _format_entry("raw upload", f"{summary.raw_upload_symbols:,}", f"{upload_ratio} this run")
    if summary.airtime_seconds is not None and summary.raw_upload_airtime_seconds is not None:
        yield "Seconds on the air, on each user's own link"
        yield _format_entry("this run", f"{summary.airtime_seconds:.3g}")
        yield _format_entry("raw upload", f"{summary.raw_upload_airtime_seconds:.3g}")
    if summary.paper_federated_symbols is not None:
        yield "The paper's formulas, which count other things"
        yield _format_entry("centralized symbols", f"{summary.centralized_symbols:,}", "every noisy copy")
        yield _format_entry("paper federated symbols", f"{summary.paper_federated_symbols:,}", "the paper's network")
    if summary.acquisition_pilot_symbols is not None:
        yield "Symbols to measure the training channels, federated or centralized"
        yield _format_entry("acquisition pilots", f"{summary.acquisition_pilot_symbols:,}")
    if summary.pilot_symbols is not None:
        yield "Symbols to use the beams, in each coherence block"
        yield _format_entry("pilots", f"{summary.pilot_symbols:,}", f"{summary.pilot_length:,} a beam")
        yield _format_entry("feedback", f"{summary.feedback_symbols:,}")


def _iter_single_user_lines(summary: Summary) -> Iterator[str]:
    if summary.held_out_rate is None:
        return
    conditions = f"in bit/s/Hz at {_describe_snr(summary)}, for a user alone on its held-out channels"
    best_rate = summary.held_out_model_based_rate
    if summary.probes and summary.held_out_baseline_rate and best_rate:
        yield f"One beam {conditions}"
        rates = {
            f"learned, {summary.probes} beams of {summary.pilot_length} symbols": summary.held_out_rate,
            f"interpolated sweep, pilots of {summary.equal_cost_probe_length}": summary.held_out_equal_cost_rate,
            f"plain sweep, pilots of {summary.pilot_length}": summary.held_out_baseline_rate,
            "the best beam, from exact channels": best_rate,
        }
        for label, rate in rates.items():
            if rate is not None:
                yield _format_entry(label, f"{rate:.3f}", f"held-out quality {rate / best_rate:.3f}")
    else:
        yield f"Adaptive SPIM {conditions}"
        yield _format_entry(f"learned, from {describe_model_input(summary)}", f"{summary.held_out_rate:.3f}")
        yield _format_entry("model-based, from exact channels", f"{best_rate:.3f}")
        yield _format_entry("held-out quality (their ratio)", f"{summary.held_out_quality:.4f}")


def _iter_multi_user_lines(summary: Summary) -> Iterator[str]:
    if summary.spectral_efficiency is None:
        if summary.held_out_rate is None and not summary.scored_slots:
            yield "Nothing was scored."
        elif not (summary.warnings or summary.measured_beams):
            yield "To score the users together, give their files to `fedspim score RUN --data FOLDER`."
        return
    trials = f"{summary.trials:,} {'trials of held-out channels' if summary.from_files else 'unseen trials'}"
    yield f"Spectral efficiency of {summary.spim} SPIM in bit/s/Hz at {_describe_snr(summary)}, on {trials}"
    yield _format_entry(
        f"learned, from {describe_model_input(summary)}",
        f"{summary.spectral_efficiency:.2f} ± {summary.spectral_efficiency_interval:.2f}",
        f"{summary.index_bits:.2f} of them index bits",
    )
    yield _format_entry(
        "model-based, from exact channels",
        f"{summary.model_based_spectral_efficiency:.2f}",
        f"{summary.model_based_index_bits:.2f} of them index bits",
    )
    yield _format_entry("quality (their ratio)", f"{summary.quality:.4f} ± {summary.quality_interval:.4f}")
    for label, value, decimals in (
        ("seen quality (on training data)", summary.seen_quality, 4),
        ("recovery (all paths found)", summary.recovery, 3),
        ("learned, net of pilots", summary.net_spectral_efficiency, 2),
        ("learned, the mean user", summary.spectral_efficiency / summary.users, 2),
        ("learned, the 5th-percentile user", summary.fifth_percentile, 2),
        ("outage fraction (no path)", summary.outage_fraction or None, 3),
    ):
        if value is not None:
            yield _format_entry(label, _format_number(value, decimals))


def _iter_accuracy_lines(summary: Summary) -> Iterator[str]:
    if not (accuracy := summary.accuracy):
        return
    yield f"The best of {summary.codebook_size} beams, predicted in {accuracy.scored_slots:,} held-out slots"
    yield _format_entry("Top-1", f"{accuracy.top1:.3f}")
    yield _format_entry("Top-3", f"{accuracy.top3:.3f}")
    yield _format_entry("within 1 dB", f"{accuracy.within_1db:.3f}")
    yield _format_entry("RSRP difference", f"{accuracy.rsrp_difference_db:.3f}", "dB")
    note = ""
    if summary.set_b:
        note = f"Set B: {', '.join(map(str, summary.set_b))}"
    elif summary.measured_beams and summary.codebook_size:
        break_even_count = int(summary.codebook_size // accuracy.beams_per_slot) + 1
        note = f"for each user; a sweep takes fewer from {break_even_count} users on"
    yield _format_entry("beams measured a slot", f"{accuracy.beams_per_slot:.2f}", note)


def format_rsrp_table(schemes: Mapping[str, RsrpScheme]) -> str:
    """Return a table of 3GPP's measures and the training symbols of each of `schemes`."""
    rows = [
        ["", "beams", "", "", "within", "RSRP", "training"],
        ["", "a slot", "Top-1", "Top-3", "1 dB", "diff. dB", "symbols"],
    ]
    for label, scheme in schemes.items():
        accuracy = scheme.accuracy
        measures = accuracy.top1, accuracy.top3, accuracy.within_1db, accuracy.rsrp_difference_db
        cells = [f"{accuracy.beams_per_slot:.2f}", *(f"{measure:.3f}" for measure in measures)]
        rows.append([label, *cells, f"{scheme.training_symbols:,}"])
    return format_table(rows)


def _describe_snr(summary: Summary) -> str:
    return f"{summary.snr_db:g} dB{' for the median channel' if summary.path_loss else ''}"


def _format_number(value: float | None, decimals: int) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


def _format_entry(label: str, value: str, note: str = "") -> str:
    return f"  {label:<35}{value:>16}  {note}".rstrip()


def format_probing_table(
    schemes: Mapping[str, ProbingScheme], settings: Settings, quality_kind: str = "held-out"
) -> str:
    """Return a table of the cost and rates of each beam search. `quality_kind` names the single-user quality."""
    users = f"{settings.users} users"
    rows = [
        ["", "", "pilot", "search", quality_kind, "", "net of", "5th"],
        ["From received powers", "beams", "length", "symbols", "quality", users, "pilots", "percentile"],
    ]
    for scheme in schemes.values():
        counts = [f"{count:,}" for count in (scheme.probes, scheme.probe_length, scheme.probes * scheme.probe_length)]
        rates = scheme.spectral_efficiency, scheme.net_spectral_efficiency, scheme.fifth_percentile
        rows.append([scheme.label, *counts, f"{scheme.held_out_quality:.3f}", *(f"{rate:.2f}" for rate in rates)])
    note = (
        f"{quality_kind.capitalize()} quality is the rate of a user alone on the beam that measured best, over that on "
        f"the best beam. The last three columns are bit/s/Hz, in a block of {settings.coherence_symbols:,} symbols. "
        "Each baseline has its best pilot length, chosen on training positions."
    )
    return f"{format_table(rows)}\n{textwrap.fill(note, _LINE_WIDTH)}"
