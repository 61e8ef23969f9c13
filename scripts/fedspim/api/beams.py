"""Design beams for channels, and compute their spectral efficiency and baseband precoders."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fedspim.api.channels import as_channels, flatten_channels
from fedspim.api.link import prepare_link
from fedspim.core.errors import FedspimError
from fedspim.core.plugins import load_installed_plugins
from fedspim.radio import efficiency
from fedspim.radio.arrays import Beams, Complex, Indices, Real
from fedspim.radio.path_loss import to_link_scale
from fedspim.radio.patterns import list_patterns
from fedspim.workflows.design import scheme_runner
from fedspim.workflows.design.achieved_rates import PATTERN_BUDGET

if TYPE_CHECKING:
    from fedspim.learning.network import Network


class Efficiency(NamedTuple):
    """Spectral efficiency in bit/s/Hz, with an entry for each channel."""

    total: Real
    index_bits: Real  # The part of `total` that the choice of beam carries.


def design(channels: ArrayLike, model: "Network | None" = None, *, scheme: str | None = None, **settings: Any) -> Beams:
    """Design beams for `channels` [..., N_R, N_T] at any scale: by `model`, by a registered `scheme`, or by MO.

    Return precoders [..., N_T, M], combiners [..., N_R, M] and probabilities [..., M]. With `subcarriers` = K,
    the channels are [..., K, N_R, N_T], and each has one set of beams for its band.
    """
    if scheme:
        load_installed_plugins()
    matrices = as_channels(channels)
    if model and "subcarriers" not in settings:
        _reject_ambiguous_band(matrices.shape, model.settings.subcarriers)
    resolved = scheme_runner.resolve_design_settings({"subcarriers": 1} | settings, model)
    flat = flatten_channels(matrices, resolved)
    if resolved.path_loss is True:
        matrices = to_link_scale(flat, path_loss=True).reshape(matrices.shape)
    return scheme_runner.run_scheme(matrices, resolved, scheme_runner.resolve_scheme(model, scheme))


def _reject_ambiguous_band(shape: tuple[int, ...], model_subcarriers: int) -> None:
    """An axis as long as the model's band may hold users or subcarriers, so the caller must say which."""
    if len(shape) > 3 and shape[-3] == model_subcarriers > 1:
        raise FedspimError(
            f"the model was trained on {model_subcarriers} subcarriers, so axis -3 of channels {shape} is ambiguous: "
            f"pass subcarriers={model_subcarriers} if it holds subcarriers, or subcarriers=1 if it holds users"
        )


def fft_rule(channels: ArrayLike, **settings: Any) -> Beams:
    """Return beams along the strongest peaks of ‖H a(u)‖² over directions u. SPIM is adaptive by default."""
    is_adaptive = scheme_runner.resolve_design_settings(settings).spim == "adaptive"
    return design(channels, scheme="adaptive_fft_rule" if is_adaptive else "fft_rule", **settings)


def one_beam(channels: ArrayLike, **settings: Any) -> Beams:
    """Return one beam pair (M = 1) that maximizes the gain |wᴴ H f|² by alternating optimization."""
    return design(channels, scheme="one_beam", **settings)


def spectral_efficiency(
    channels: ArrayLike,
    beams: Beams,
    snr_db: float = 20,
    together: bool = False,
    normalize: bool = True,
    **settings: Any,
) -> Efficiency:
    """Return the bit/s/Hz of each channel alone, or `together` with those on the last batch axis by zero-forcing.

    With `normalize`, each channel is scaled to unit norm first, or with `path_loss` only the median one.
    Without it, `snr_db` applies to a gain of 1.
    """
    link = prepare_link(channels, beams, snr_db, together, normalize, settings)
    rng = np.random.default_rng(0)
    results = [
        efficiency.compute_spectral_efficiency(*batch, [snr_db], rng, PATTERN_BUDGET, link.precoding)
        for batch in link.iter_scaled_batches()
    ]
    symbol_bits, index_bits = np.concatenate(results, axis=2).reshape(2, *link.leading_shape)
    return Efficiency(symbol_bits + index_bits, index_bits)


def baseband(channels: ArrayLike, beams: Beams, snr_db: float = 20, **settings: Any) -> tuple[Indices, Complex]:
    """Return the patterns [M^U, U] and their F_BB [..., (K,) M^U, U, U], for `channels` [..., U, (K,) N_R, N_T]."""
    link = prepare_link(channels, beams, snr_db, together=True, normalize=True, settings=settings)
    _, users, tx_antennas, paths = link.beams.precoders.shape
    scheme_runner.require_baseband_fits(math.prod(link.channels.shape[:-2]) // users, users, paths, tx_antennas)
    precoders = np.concatenate(
        [scheme_runner.compute_baseband(*batch, link.precoding, snr_db) for batch in link.iter_scaled_batches()]
    )
    return list_patterns(users, paths), precoders.reshape(*link.leading_shape[:-1], *precoders.shape[1:])
