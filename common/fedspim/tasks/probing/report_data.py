"""Measure what the report of a probing model shows."""

from collections.abc import Sequence

import numpy as np

from fedspim.config.groups import Settings
from fedspim.data.channel_set import ChannelSet
from fedspim.data.splits import ClientDatasets
from fedspim.evaluation.scheme import create_model_scheme
from fedspim.radio.arrays import Real
from fedspim.radio.geometry import create_arrays
from fedspim.storage.records import Curves, Probing
from fedspim.tasks.beams.patterns import compute_azimuth_gains
from fedspim.tasks.probing.power_network import PowerNetwork
from fedspim.tasks.probing.search_comparison import SearchComparison, get_search_baselines

_CURVE_SNRS_DB = {10.0, 20.0}
_AZIMUTHS_DEG = np.linspace(-90, 90, 721)
_MAX_MAP_POINTS = 3000


def measure_probing(network: PowerNetwork, settings: Settings, client_datasets: ClientDatasets | None) -> Probing:
    """Return the table and curves against the searches, the probes' patterns, and the map of the site."""
    comparison = SearchComparison(settings, client_datasets)
    model = create_model_scheme(network)
    baselines = get_search_baselines(settings)
    charted_schemes = [model, *(scheme for name, scheme in baselines.items() if name != "random")]
    return Probing(
        schemes=comparison.compare_with_baselines(model, baselines),
        quality_by_symbols={
            snr_db: comparison.compute_curves(charted_schemes, snr_db)
            for snr_db in sorted(_CURVE_SNRS_DB | {settings.snr_db})
        },
        patterns=_compute_probe_patterns(network),
        site=_create_site_map(
            [evaluator.channels for evaluator in comparison.evaluators],
            comparison.compute_rates(model),
            comparison.compute_rates(comparison.evaluators[0].reference),
        ),
    )


def _compute_probe_patterns(network: PowerNetwork) -> Curves:
    """Return each probe's gain in dB over one antenna, against the azimuth from broadside."""
    _, array = create_arrays(network.settings)
    azimuths = np.radians(_AZIMUTHS_DEG) + array.bearing
    gains = compute_azimuth_gains(array, network.get_deployed_probes(), azimuths, (-90, 90)) * array.antennas
    gains_db = 10 * np.log10(gains.clip(1e-3))
    curves = {str(number): curve.round(1).tolist() for number, curve in enumerate(gains_db.T, start=1)}
    return Curves(x=_AZIMUTHS_DEG.tolist(), y=curves)


def _create_site_map(
    channel_sets: Sequence[ChannelSet], model_rates: Real, best_rates: Real
) -> list[tuple[float, float, float, float]]:
    """Return (x, y, the model's SNR in dB, the best SNR in dB) by position. Its first channel stands for a position."""
    coordinates = [channels.coordinates for channels in channel_sets if channels.coordinates is not None]
    if len(coordinates) < len(channel_sets):
        return []
    is_first = np.concatenate([np.arange(channels.count) < len(channels) for channels in channel_sets])
    snrs_db = [10 * np.log10((2 ** rates[is_first] - 1).clip(1e-6)) for rates in (model_rates, best_rates)]
    rows = np.column_stack([np.concatenate(coordinates), *snrs_db])
    rows = rows[np.isfinite(rows).all(axis=1)]
    return [tuple(row) for row in rows[:: len(rows) // _MAX_MAP_POINTS + 1].round(1).tolist()]
