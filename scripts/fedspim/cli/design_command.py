"""The options and the output of `fedspim design`."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedspim.cli.options import (
    AssignmentsOption,
    Labeller,
    PluginOptions,
    ReaderOptions,
    expand_option_groups,
    merge_flags,
)
from fedspim.core.limits import MAX_USERS

if TYPE_CHECKING:
    from fedspim.workflows.design.command import ChannelDesignResult

logger = logging.getLogger(__name__)

_SIGNAL_MODEL = "Signal model: y = wᴴ H f x, for precoder f and combiner w."


@expand_option_groups
def design(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Channels, or powers for a --model: .npy, .npz, .mat, HDF5, CSV.")
    ],
    out: Annotated[Path, typer.Option(metavar="BEAMS.npz", help="Where to write the beams: .npz or .mat.")],
    reading: ReaderOptions,
    plugins: PluginOptions,
    model: Annotated[Path | None, typer.Option(metavar="RUN", help="Use this run's model in place of MO.")] = None,
    scheme: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this scheme, such as fft_rule, in place of MO.")
    ] = None,
    paths: Annotated[int | None, typer.Option(metavar="M", help="Beams a channel, for MO. Default: 2.")] = None,
    labeller: Annotated[Labeller | None, typer.Option(help="The MO optimizer. Default: batched.")] = None,
    uniform: Annotated[bool, typer.Option("--uniform", help="The paper's SPIM: a beam a path, used equally.")] = False,
    users: Annotated[
        int | None,
        typer.Option(metavar="U", min=1, max=MAX_USERS, help="Serve each U channels together, and add F_BB."),
    ] = None,
    noise_dbm: Annotated[
        float | None, typer.Option(metavar="DBM", help="One antenna's pilot noise, for powers in dBm.")
    ] = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Design beams for the channels in FILE, and how often to use each."""
    from fedspim.config.resolution import parse_assignments
    from fedspim.config.source import DataSource
    from fedspim.workflows.design.beams_file import RankingResult
    from fedspim.workflows.design.command import PowerDesignResult, design_file

    overrides = parse_assignments(
        merge_flags(assignments, paths=paths, labeller=labeller, spim="uniform" if uniform else None)
    )
    plugins.load(include_installed=bool(model or scheme))
    source = DataSource(path=file, **reading.get_reading_values())
    result = design_file(source, out, overrides, model, scheme, users, noise_dbm)
    if isinstance(result, RankingResult):
        logger.info(
            f"Ranked {result.codebook_size} beams for each of {result.row_count:,} rows, best first and counted "
            f"from 0, from a mean of {result.beams_per_row:.3g} measured beams. Wrote {out}"
        )
        return
    if isinstance(result, PowerDesignResult):
        counts = f"{result.beam_count} precoders for each of {result.row_count:,} users"
        logger.info(f"Designed {counts}, best first. Wrote {out}{', with their ids' if result.has_ids else ''}")
        logger.info(f"{_SIGNAL_MODEL} Send the probes and the precoders as f, without conjugating them.")
        return
    spim = f"adaptive SPIM at {result.settings.snr_db:g} dB" if result.settings.spim == "adaptive" else "uniform SPIM"
    author = f"the model in {model}" if model else "MO"
    method = f"by the scheme “{result.scheme.label}”" if scheme else f"for {spim}, by {author}"
    logger.info(f"Designed {result.beam_count} beam pair{'s' * (result.beam_count > 1)} each {method}. Wrote {out}")
    for line in _format_details(result, source.conjugate, users):
        logger.info(line)


def _format_details(result: ChannelDesignResult, conjugate: bool, users: int | None) -> Iterator[str]:
    if conjugate:
        yield f"{_SIGNAL_MODEL} With --conjugate, H is the complex conjugate of the file's values."
    else:
        yield f"{_SIGNAL_MODEL} A file that holds h of y = hᴴx needs --conjugate."
    if not result.scheme.analog:
        yield "That scheme's beams need more than one phase shifter an antenna, so their moduli are not constant."
    if rates := result.rates:
        service = f"among {users} served together" if users else "alone"
        outage = ", where all-zero channels count as outage" if result.blocked_count else ""
        reference = "the median channel" if result.settings.path_loss else "every channel"
        sample = f"a sample of {rates.sample_size:,} of these channels" if rates.sample_size else "these channels"
        yield (
            f"Rate of a user {service}: {rates.mean:.2f} bit/s/Hz in the mean, and {rates.fifth_percentile:.2f} at the "
            f"5th percentile{outage}. That is at {result.settings.snr_db:g} dB for {reference}, "
            f"taking {sample} as exact."
        )
    if result.has_beams_per_subcarrier:
        yield "Each subcarrier has a row and beams of its own. Analog hardware could use only one of them for the band."
    if result.blocked_count:
        count = result.blocked_count
        yield f"{count:,} of the channels are all zero. They keep their rows, and are marked in `blocked`."
