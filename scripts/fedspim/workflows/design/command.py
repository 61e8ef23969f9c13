"""Design beams for a file of channels or of received powers, one block at a time."""

import logging
import math
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from fedspim.config.groups import DesignSettings
from fedspim.config.source import DataSource
from fedspim.core.batching import iter_batches
from fedspim.core.errors import FedspimError
from fedspim.data.channel_file import ChannelFile, open_channels
from fedspim.data.power_table import PowerTable
from fedspim.data.powers_file import read_power_table
from fedspim.evaluation.scheme import Scheme
from fedspim.radio.arrays import Complex, compute_gains_db
from fedspim.radio.path_loss import compute_median_gain_db, to_link_scale
from fedspim.radio.patterns import list_patterns
from fedspim.runs.reader import resolve_model_path
from fedspim.workflows.design import from_powers, scheme_runner
from fedspim.workflows.design.achieved_rates import RateAccumulator, RateSummary
from fedspim.workflows.design.beams_file import (
    RankingResult,
    open_beams_file,
    validate_array_sizes,
    validate_output_path,
)

if TYPE_CHECKING:
    from fedspim.learning.network import Network
    from fedspim.tasks.probing.power_network import PowerNetwork

logger = logging.getLogger(__name__)

_PROGRESS_INTERVAL_SECONDS = 2.0
_MAX_CACHED_ENTRIES = 2**22
_POWER_ROWS_PER_BLOCK = 2**13


class ChannelDesignResult(NamedTuple):
    """What `design_file` wrote for a file of channels."""

    settings: DesignSettings
    scheme: Scheme
    beam_count: int  # For each channel
    rates: RateSummary | None
    blocked_count: int  # All-zero channels
    has_beams_per_subcarrier: bool


class PowerDesignResult(NamedTuple):
    """What `design_file` wrote for a table of powers."""

    row_count: int
    beam_count: int  # For each row
    has_ids: bool


def design_file(
    source: DataSource,
    out: Path,
    overrides: dict[str, Any],
    model: Path | None = None,
    scheme_name: str | None = None,
    users: int | None = None,
    noise_dbm: float | None = None,
) -> ChannelDesignResult | PowerDesignResult | RankingResult:
    """Write beams for `source` to `out`. With `users`, each group of that many channels is served together."""
    validate_output_path(out)
    network = _load_network(model) if model else None
    if network and network.settings.measured_beams:
        from fedspim.tasks.rsrp.network import RsrpNetwork
        from fedspim.workflows.design.from_rsrp import write_rankings

        _reject_channel_options(source.model_copy(update={"axes": None}), overrides, users)
        if scheme_name or noise_dbm is not None:
            raise FedspimError(f"model = {network.settings.model} takes RSRP, and no --scheme or --noise-dbm")
        return write_rankings(source, cast(RsrpNetwork, network), out)
    settings = scheme_runner.resolve_design_settings(overrides, network)
    scheme = scheme_runner.resolve_scheme(network, scheme_name)
    cause = "that needs a probing --model"
    if from_powers.is_power_network(network):
        if table := read_power_table(source, network.probe_count):
            _reject_channel_options(source, overrides, users)
            size = f"{len(table.values):,} rows of {network.probe_count} powers"
            logger.info(f"{source.path} holds {size} with the unit {table.unit} ({table.origin}).")
            return _design_from_powers(table, noise_dbm, network, out)
        cause = (
            f"{source.path} holds no table of powers. If it holds powers beside channels, select them with --variable"
        )
    if (source.unit, source.has_header, noise_dbm) != (None, None, None):
        source.path.stat()  # A missing file is the more basic error.
        raise FedspimError(f"--unit, --noise-dbm and --header apply to a table of powers, but {cause}")
    with open_channels(source, settings, overrides) as file:
        logger.info(f"{file}.")
        return _design_from_channels(file, settings, scheme, users, out)


def _load_network(run: Path) -> Network:
    path = resolve_model_path(run)
    from fedspim.storage.model_file import load_model  # MO alone needs no torch.

    return load_model(path)


def _reject_channel_options(source: DataSource, overrides: dict[str, Any], users: int | None) -> None:
    read_options = source.model_dump(exclude_defaults=True, exclude={"path", "variable", "unit", "has_header"})
    names = [f"--{name.replace('_', '-')}" for name in read_options] + [f"the setting {key}" for key in overrides]
    if users:
        names.append("--users")
    if names:
        raise FedspimError(f"{source.path} holds powers, but {names[0]} applies only to channels")


def _design_from_powers(
    table: PowerTable, noise_dbm: float | None, network: PowerNetwork, out: Path
) -> PowerDesignResult:
    settings = network.settings
    powers = from_powers.convert_to_noise_units(table, noise_dbm, settings.rx_antennas)
    validate_array_sizes(out, (len(powers), settings.tx_antennas, settings.paths))
    with open_beams_file(out) as append:
        for block in iter_batches(len(powers), _POWER_ROWS_PER_BLOCK):
            append({"precoders": from_powers.predict_quantized_precoders(powers[block], network)})
        append({"probes": from_powers.get_quantized_probes(network)})
        if table.ids is not None:
            append({"ids": table.ids})
    return PowerDesignResult(len(powers), settings.paths, has_ids=table.ids is not None)


def _design_from_channels(
    file: ChannelFile, settings: DesignSettings, scheme: Scheme, users: int | None, out: Path
) -> ChannelDesignResult:
    subcarriers = file.subcarriers if file.wideband else 1
    settings = settings.model_copy(update={"subcarriers": subcarriers, "path_loss": settings.path_loss is not False})
    channel_count = file.count // subcarriers
    beam_count = settings.paths  # A scheme may return another number.
    validate_array_sizes(out, (channel_count, max(file.antennas), beam_count))
    if users:
        _validate_groups(file, channel_count, users, beam_count, out)
    precoding = scheme.create_precoding(settings)
    rates = RateAccumulator(settings, channel_count)
    with open_beams_file(out) as append:
        groups = _iter_groups(_read_at_link_scale(file, settings), users or 1)
        for channels in _log_progress(groups, channel_count):
            beams = scheme_runner.run_scheme(channels, settings, scheme)
            beam_count = beams.precoders.shape[-1]
            is_blocked = np.asarray(~channels.reshape(*channels.shape[:2], -1).any(axis=2))
            arrays = beams._asdict() | {"blocked": is_blocked}
            append({name: array.reshape(-1, *array.shape[2:]) for name, array in arrays.items()})
            if users:
                append({"baseband": scheme_runner.compute_baseband(channels, beams, precoding, settings.snr_db)})
            rates.add(channels, beams, precoding, is_blocked)
        if users:
            append({"patterns": list_patterns(users, beam_count)})
        if file.names is not None:
            append({"channel_names": file.names})
    is_per_subcarrier = file.subcarriers > subcarriers
    return ChannelDesignResult(settings, scheme, beam_count, rates.summarize(), rates.outage_count, is_per_subcarrier)


def _validate_groups(file: ChannelFile, channel_count: int, users: int, beam_count: int, out: Path) -> None:
    if file.subcarriers > 1 and not file.wideband:
        raise FedspimError("--users would serve the channels of one position together: save one of them")
    if channel_count % users:
        raise FedspimError(f"the channel count {channel_count:,} is not a multiple of --users {users}")
    scheme_runner.require_baseband_fits(file.count // users, users, beam_count, file.antennas[1])
    validate_array_sizes(out, (file.count, beam_count**users, users))


def _read_at_link_scale(file: ChannelFile, settings: DesignSettings) -> Iterator[Complex]:
    """With path loss, the median gain takes an extra pass, so a small file is cached in memory."""
    cached = list(file.iter_blocks()) if file.count * math.prod(file.antennas) <= _MAX_CACHED_ENTRIES else None
    median_db = None
    if settings.path_loss:
        median_db = compute_median_gain_db(
            np.concatenate([compute_gains_db(block) for block in cached or file.iter_blocks()])
        )
    return (to_link_scale(block, median_db is not None, median_db) for block in cached or file.iter_blocks())


def _iter_groups(blocks: Iterable[Complex], group_size: int) -> Iterator[Complex]:
    """Yield [groups, U, (K,) N_R, N_T]. The remainder of a block is prepended to the next."""
    remainder: Complex | None = None
    for block in blocks:
        channels = block if remainder is None or not len(remainder) else np.concatenate([remainder, block])
        complete, remainder = np.split(channels, [len(channels) // group_size * group_size])
        if len(complete):
            yield complete.reshape(-1, group_size, *complete.shape[1:])


def _log_progress(blocks: Iterable[Complex], channel_count: int) -> Iterator[Complex]:
    """Yield `blocks` and log progress in plain lines, which suit both a log file and a terminal."""
    done_count = 0
    last_log_time = time.monotonic()
    for block in blocks:
        yield block
        done_count += block.shape[0] * block.shape[1]
        if time.monotonic() - last_log_time > _PROGRESS_INTERVAL_SECONDS and done_count < channel_count:
            logger.info(f"{done_count:,} of {channel_count:,} channels ({done_count / channel_count:.0%})")
            last_log_time = time.monotonic()
