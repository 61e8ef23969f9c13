"""A scheme is a way to choose beams. Trained models, baselines and plugins are all scored as schemes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

import numpy as np

from fedspim.beamforming.sounding import Sounding
from fedspim.config.groups import DesignSettings
from fedspim.core.errors import FedspimError
from fedspim.core.plugins import Registry
from fedspim.core.seeds import Stream, create_rng
from fedspim.radio.arrays import (
    AnyBeams,
    BeamPairs,
    Complex,
    get_center_subcarrier,
    hermitian,
    map_beam_arrays,
    quantize_beams,
    validate_beams,
)
from fedspim.radio.baseband import Baseband
from fedspim.radio.channel import Channels
from fedspim.radio.downlink import Precoding

if TYPE_CHECKING:  # Schemes that need no training need no torch.
    from fedspim.learning.network import Network

SchemeInput = Literal["estimate", "exact", "paths", "pilots"]
Chains = int | Literal["paths", "antennas"]
# Takes channels [n, (K,) N_R, N_T], or `Channels` if it sees the paths, or a `Sounding` if it sees pilots.
Design = Callable[[Any, DesignSettings], AnyBeams]
CustomBaseband = Callable[[Complex, Complex, DesignSettings], Complex]


class Scheme(NamedTuple):
    """A way to choose beams, with the input that it may see and the hardware that it needs."""

    label: str
    design: Design
    input_kind: SchemeInput = "estimate"
    receive_chains: Chains = "paths"
    baseband: CustomBaseband | None = None  # In place of the inverse of the effective channel
    analog: bool = True  # Whether its beams pass through phase shifters
    scale_baseband: bool = True
    wideband: bool = True  # If not, it sees only the middle subcarrier of a band.
    threaded: bool = False  # Whether several threads may run it at once. A plugin's code need not be thread-safe.
    probe_length: int | None = None  # If it sees pilots: the symbols of each probe, in place of `pilot_length`.

    @property
    def sees_exact_channel(self) -> bool:
        return self.input_kind in ("exact", "paths")

    def design_beams(self, channels: Channels, settings: DesignSettings, seed: int = 0) -> AnyBeams:
        """Return its beams for `channels` [..., (K,) N_R, N_T], as the phase shifters form them.

        `seed` chooses the noise of any pilots.
        """
        batch_shape = channels.matrices.shape[: -len(settings.channel_shape)]
        flat = channels.flatten_batch(len(batch_shape))
        if self.input_kind == "pilots":
            rng = create_rng(settings.seed, Stream.PROBES, seed)
            beams = self.design(Sounding(flat.matrices, settings, rng, self.probe_length), settings)
        else:
            if not self.wideband:
                flat = flat._replace(matrices=get_center_subcarrier(flat.matrices))
            beams = self.design(flat if self.input_kind == "paths" else flat.matrices, settings)
        beams = quantize_beams(beams, settings.phase_bits if self.analog else 0)
        return map_beam_arrays(lambda field: field.reshape(*batch_shape, *field.shape[1:]), beams)

    def with_best_beam_only(self) -> Scheme:
        """Return the same scheme, using only the beam that it ranks best."""

        def design_best_beam(inputs: Any, settings: DesignSettings) -> BeamPairs:
            beams = self.design(inputs, settings.model_copy(update={"spim": "uniform"}))
            return BeamPairs(beams.precoders[..., :1], beams.combiners[..., :1])

        return self._replace(design=design_best_beam, receive_chains=1)

    def count_receive_chains(self, settings: DesignSettings) -> int:
        """Return the number of receive chains that a user needs."""
        if isinstance(self.receive_chains, int):
            return self.receive_chains
        return settings.paths if self.receive_chains == "paths" else settings.rx_antennas

    def create_precoding(self, settings: DesignSettings, default_baseband: Baseband | None = None) -> Precoding:
        """Return how the base station computes F_BB for this scheme."""
        return Precoding(settings.pilot_length, self._wrap_baseband(settings) or default_baseband)

    def _wrap_baseband(self, settings: DesignSettings) -> Baseband | None:
        """Check its own F_BB, and scale that so that ‖F_RF F_BB‖² = U. Every scheme then sends the same power."""
        baseband = self.baseband
        if baseband is None:
            return None

        def compute_baseband(effective: Complex, overlap: Complex) -> Complex:
            precoder = baseband(effective, overlap, settings)
            if np.shape(precoder) != effective.shape or not np.isfinite(precoder).all():
                raise FedspimError(f"the baseband of {self.label!r} must give finite numbers of shape [..., U, U]")
            if not self.scale_baseband:
                return precoder
            total_power = np.trace(hermitian(precoder) @ overlap @ precoder, axis1=-2, axis2=-1).real
            scaled: Complex = precoder * np.sqrt(effective.shape[-1] / np.maximum(total_power, 1e-300))[..., None, None]
            return scaled

        return compute_baseband


def create_model_scheme(network: Network, label: str = "The model", spim: str | None = None) -> Scheme:
    """Return `network` as a scheme. It uses the kind of SPIM that it is scored for, unless `spim` fixes one."""
    if network.settings.measured_beams:
        raise FedspimError(
            f"model = {network.settings.model} ranks a codebook's beams from RSRP, and designs none for channels"
        )

    def design_with_network(inputs: Any, settings: DesignSettings) -> AnyBeams:
        if settings.tx_rows != network.settings.tx_rows:
            raise FedspimError(f"the model is for tx_rows = {network.settings.tx_rows}, not {settings.tx_rows}")
        return network.predict_beams(inputs, settings.model_copy(update={"spim": spim}) if spim else settings)

    return Scheme(label, design_with_network, network.input_kind, threaded=network.is_built_in)


SCHEMES = Registry[Scheme]("scheme")


def register_scheme[D: Callable[[Any, DesignSettings], tuple[Any, ...]]](
    name: str,
    label: str | None = None,
    *,
    sees: SchemeInput = "estimate",
    receive_chains: Chains = "paths",
    baseband: CustomBaseband | None = None,
    analog: bool = True,
    scale_baseband: bool = True,
    wideband: bool = False,
) -> Callable[[D], D]:
    """Decorate `design(channels, settings)`. docs/plugins.md describes the options."""
    if sees not in get_args(SchemeInput):
        raise FedspimError(f"a scheme sees 'estimate', 'exact', 'paths' or 'pilots', not {sees!r}")

    def register(design: D) -> D:
        def design_and_check(inputs: Any, settings: DesignSettings) -> AnyBeams:
            shape = (inputs.matrices if sees == "paths" else inputs).shape
            return validate_beams(design(inputs, settings), shape, f"the scheme {name!r}", analog)

        is_built_in = getattr(design, "__module__", "").startswith("fedspim.")
        options = (sees, receive_chains, baseband, analog, scale_baseband, wideband)
        SCHEMES.add(name, Scheme(label or name, design_and_check, *options, threaded=is_built_in))
        return design

    return register
