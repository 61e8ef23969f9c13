"""The charts of a probing model: quality against search symbols, probe patterns, and SNR maps of the site."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from matplotlib.figure import Figure

from fedspim.report.charts import BLACK, BLUE, GREEN, GREY, ORANGE, PURPLE, Curve, Panel, Style, open_figure
from fedspim.storage.records import Probing

_STYLES = (
    Style(BLUE, "-", "o"),
    Style(BLACK, "--", "s"),
    Style(GREY, "-", "*"),
    Style(ORANGE, "--", "d"),
    Style(GREEN, "-.", "^"),
    Style(PURPLE, ":", "x"),
)
_COLOUR_FLOOR_DB = -10


def build_search_panels(probing: Probing) -> list[Panel]:
    """Return one panel per SNR. Along a curve, a search sends the same beams with increasing pilot lengths."""
    beam_counts = {scheme.label: scheme.probes for scheme in probing.schemes.values()}
    panels: list[Panel] = []
    for snr_db, points_by_label in probing.quality_by_symbols.items():
        curves = [
            Curve(
                f"{label}: {beam_counts[label]} beams" if probing.is_tuned else label,
                [symbols for symbols, _ in points],
                [quality for _, quality in points],
                style,
            )
            for (label, points), style in zip(points_by_label.items(), _STYLES, strict=False)
        ]
        y_label = "" if panels else "Held-out quality (1 = the best beam)"
        panels.append(Panel(f"SNR of {snr_db:g} dB", "Search symbols, for all users", y_label, curves, "log2"))
    return panels


@contextmanager
def draw_probe_patterns(probing: Probing) -> Iterator[Figure]:
    """Yield a heat map of each probe's gain in dB against the azimuth, below a plot of the mean gain."""
    azimuths = probing.patterns.x
    gains_db = np.array(list(probing.patterns.y.values()))  # [probes, azimuths]
    mean_gain_db = 10 * np.log10((10 ** (gains_db / 10)).mean(axis=0))
    with open_figure(3, "constrained") as figure:
        mean_axes, probe_axes = figure.subplots(2, sharex=True, height_ratios=(1, 3))
        mean_axes.plot(azimuths, mean_gain_db, color=BLUE, linewidth=0.8)
        mean_axes.set(ylabel="Mean (dB)")
        mean_axes.grid(True)
        extent = azimuths[0], azimuths[-1], len(gains_db) + 0.5, 0.5
        raster = probe_axes.imshow(
            gains_db, aspect="auto", extent=extent, vmin=_COLOUR_FLOOR_DB, interpolation="nearest"
        )
        probe_axes.set(xlabel="Azimuth from the array's broadside (degrees)", ylabel="Probe")
        probe_axes.yaxis.get_major_locator().set_params(integer=True)
        figure.colorbar(raster, ax=[mean_axes, probe_axes], label="Gain over one antenna (dB)", pad=0.02)
        yield figure


@contextmanager
def draw_site_maps(probing: Probing) -> Iterator[Figure]:
    """Yield maps of the held-out positions: the SNR on the model's beam, and its loss against the best beam, in dB."""
    x, y, model_snr_db, best_snr_db = np.transpose(probing.site)
    snr_floor_db = max(model_snr_db.min(), _COLOUR_FLOOR_DB)
    maps = [
        ("(a) SNR on the model's beam", model_snr_db, {"cmap": "viridis", "vmin": snr_floor_db}),
        ("(b) Loss against the best beam", best_snr_db - model_snr_db, {"cmap": "magma_r", "vmin": 0, "vmax": 10}),
    ]
    with open_figure(3.1, "constrained") as figure:
        for axes, (title, values_db, colour_scale) in zip(figure.subplots(1, 2), maps, strict=True):
            points = axes.scatter(x, y, c=values_db, s=5, linewidths=0, rasterized=True, **colour_scale)
            axes.set(
                title=title, xlabel="x (m)", ylabel="y (m)", aspect="equal", adjustable="datalim", facecolor="#EEE"
            )
            figure.colorbar(points, label="dB")
        yield figure
