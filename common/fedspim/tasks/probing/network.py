"""The probing network: it learns P probes, and scores G directions by how well each explains the received powers.

A user has normalized amplitudes x [P], an SNR S and a level ℓ ~ log S. Direction g has noiseless power fractions
q_g [P], amplitudes r_g ≈ √q_g and a total power E_g. The hidden layer gives corrections δx, δβ, δq and δE. The score is

    s_g = w (x + δx)·r_g + w δq x²·q_g + (η + η′ ℓ + δE) log E_g + b_g + b′_g tanh ℓ,   w = exp(β + δβ) / (c / S + I)

with learned scalars β, I, η and η′, and learned priors b and b′ over the site.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedspim.config.groups import Settings
from fedspim.core.errors import FedspimError
from fedspim.learning.model import Layers, register_model
from fedspim.radio.arrays import BeamPairs, Complex, ensure_subcarrier_axis, stack_subcarriers
from fedspim.tasks.probing.directions import Directions, compute_power, create_analog_beams, get_directions
from fedspim.tasks.probing.power_network import PowerNetwork
from fedspim.tasks.probing.probe_design import design_probe_phases

_MAX_TX_ANTENNAS = 1024

# Scales of the weights and of the hidden layer's outputs, tuned so that one learning rate suits them all.
_PHASE_SCALE = 7.0
_PRIOR_SCALE = 4.0
_THRESHOLD_SCALE = 3
_CORRECTION_SCALE = 4
_AMPLITUDE_CORRECTION_DIVISOR = 10
_POWER_CORRECTION_SCALE = 0.3

# The tuned score of the untrained network, whose `score_parameters` are zero.
_INITIAL_THRESHOLD = 0.85  # In standard deviations of the noise power
_INITIAL_SMOOTHING = 0.01
_INITIAL_INTERFERENCE = 0.0135  # I
_INITIAL_ENERGY_SLOPE = -0.6  # η′
_NOISE_WEIGHT = 1.4  # c
_MIN_EXCESS_POWER = 1e-3
_LEVEL_OFFSET = 1.4  # The offsets center the hidden layer's inputs.
_AMPLITUDE_OFFSET = 0.8

_FIRST_BEAM_INVERSE_TEMPERATURE = 2.2
_LATER_BEAM_INVERSE_TEMPERATURE = 1.6
_LOSS_INVERSE_TEMPERATURE = 2
_SUPPRESSION_WEIGHT = 2.7
_MIN_LOGIT = -30  # Lower logits would give denormal numbers, which are slow.
_LABEL_EXPONENT = 3
_FULL_WEIGHT_RATE = 3  # Bit/s/Hz. A label whose best beam has a lower rate gets proportionally less weight.
_GRID_SHIFTS = (-1, 0, 1)  # Training also uses each channel shifted by these bins, with independent noise.


class _ScoreParameters(NamedTuple):
    """The entries of the stored tensor `score_parameters`, each relative to its initial value."""

    noise_threshold: Tensor
    log_inverse_temperature: Tensor  # β
    log_interference: Tensor  # For I
    log_smoothing: Tensor
    energy_weight: Tensor  # η
    energy_slope: Tensor  # For η′


@register_model("probing")
class ProbingNetwork(PowerNetwork):
    """Untrained, it is a matched filter on the amplitudes. Training fits the probes and the priors to the site."""

    def __init__(self, settings: Settings, units: int, own_layers: Layers | None = None) -> None:
        if settings.tx_antennas > _MAX_TX_ANTENNAS:
            raise FedspimError(f"the probing network is limited to tx_antennas = {_MAX_TX_ANTENNAS:,}")
        super().__init__(settings, units, own_layers)
        self._fine_interpolation = self._directions.build_interpolation_matrix(spacing=1)
        self._coarse_interpolation = self._directions.build_interpolation_matrix(spacing=4)
        self.phases = nn.Parameter(2 * torch.pi / _PHASE_SCALE * torch.rand(settings.tx_antennas, self.probe_count))
        self.prior = nn.Parameter(torch.zeros(self._fine_interpolation.shape[1], 1))
        self.prior_by_level = nn.Parameter(torch.zeros(self._coarse_interpolation.shape[1], 1))
        self.score_parameters = nn.Parameter(torch.zeros(len(_ScoreParameters._fields)))

    @property
    def _directions(self) -> Directions:
        return get_directions(self.settings.tx_antennas, self.settings.tx_rows)

    def default_layers(self, units: int) -> nn.Module:
        """Build the map from x and ℓ [n, P + 1] to the corrections [n, P + 3], which are initially zero."""
        hidden = nn.Linear(self.probe_count + 1, units)
        head = nn.Linear(units, self.probe_count + 3, bias=False)
        for parameter in hidden.parameters():
            nn.init.normal_(parameter, std=0.5)
        nn.init.zeros_(head.weight)
        return nn.Sequential(hidden, nn.ReLU(), nn.Dropout(), head)

    @torch.no_grad()
    def prepare(self) -> None:
        """Replace the random probes by the site-independent design."""
        phases = design_probe_phases(self.settings.tx_antennas, self.settings.tx_rows, self.probe_count)
        self.phases.copy_(phases / _PHASE_SCALE)

    def probes(self) -> Tensor:
        """Return the probes [N_T, P], quantized to `phase_bits` with a straight-through gradient."""
        phases = _PHASE_SCALE * self.phases
        if self.settings.phase_bits:
            step = 2 * torch.pi / 2**self.settings.phase_bits
            phases = phases + ((phases / step).round() * step - phases).detach()
        return create_analog_beams(phases)

    def compute_scores(self, powers: Tensor) -> Tensor:
        """Return the directions' log-odds s [n, G] for `powers` [n, P] in units of one antenna's pilot noise."""
        parameters = _ScoreParameters(*self.score_parameters)
        return self._encode_users(powers, parameters) @ self._encode_directions(parameters).T

    def _encode_directions(self, parameters: _ScoreParameters) -> Tensor:
        """Return each direction's factors of the score, [G, 2 P + 3]: r, q, log E, b and b′."""
        gains = compute_power(self._directions.responses.mH @ self.probes())
        powers = gains * (self.settings.tx_antennas / self.probe_count) + 1e-9
        energy = powers.sum(dim=1, keepdim=True)
        fractions = powers / energy
        amplitudes = functional.normalize((fractions + _INITIAL_SMOOTHING * parameters.log_smoothing.exp()).sqrt())
        prior = self._fine_interpolation @ self.prior * _PRIOR_SCALE
        level_prior = self._coarse_interpolation @ self.prior_by_level * _PRIOR_SCALE
        return torch.cat([amplitudes, fractions, energy.log(), prior, level_prior], dim=1)

    def _encode_users(self, powers: Tensor, parameters: _ScoreParameters) -> Tensor:
        """Return each user's factors of the score, [n, 2 P + 3], in the order of `_encode_directions`."""
        amplitudes, snr, level = self._extract_features(powers, parameters.noise_threshold)
        inputs = torch.cat([amplitudes * self.probe_count**0.5 - _AMPLITUDE_OFFSET, level], dim=1)
        corrections = self.layers(inputs) * (_CORRECTION_SCALE / self.settings.hidden_units)
        amplitude_correction, temperature_correction, power_correction, energy_correction = corrections.split(
            [self.probe_count, 1, 1, 1], dim=1
        )
        # w grows in proportion to the SNR, up to a limit set by the interference of the user's other paths.
        inverse_temperature = (parameters.log_inverse_temperature + temperature_correction / 2).exp()
        interference = _INITIAL_INTERFERENCE * parameters.log_interference.exp()
        match_weight = inverse_temperature / (_NOISE_WEIGHT / snr + interference)
        factors = [
            match_weight * (amplitudes + amplitude_correction / _AMPLITUDE_CORRECTION_DIVISOR),
            match_weight * amplitudes.square() * power_correction * _POWER_CORRECTION_SCALE,
            parameters.energy_weight + (parameters.energy_slope + _INITIAL_ENERGY_SLOPE) * level + energy_correction,
            torch.ones_like(level),
            level.tanh(),
        ]
        return torch.cat(factors, dim=1)

    def _extract_features(self, powers: Tensor, noise_threshold: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return x = √(e / S) [n, P], S = Σ e [n, 1] and ℓ = ½ log(S / ν) − offset [n, 1].

        Summed over the band, noise alone has a power of mean ν = K N_R and standard deviation √ν. The excess of a
        power y over the noise is e = √ν softplus((y − ν) / √ν − threshold).
        """
        noise_mean = self.settings.rx_antennas * self.settings.subcarriers
        noise_std = noise_mean**0.5
        z_scores = (powers * self.settings.subcarriers - noise_mean) / noise_std
        excess = functional.softplus(z_scores - _THRESHOLD_SCALE * noise_threshold - _INITIAL_THRESHOLD) * noise_std
        snr = excess.sum(dim=1, keepdim=True) + _MIN_EXCESS_POWER * self.probe_count
        amplitudes = ((excess + _MIN_EXCESS_POWER) / snr).sqrt()
        return amplitudes, snr, (snr / noise_mean).log() / 2 - _LEVEL_OFFSET

    def precoders(self, powers: Tensor) -> Tensor:
        """Return precoders [n, N_T, M] with the phases of Σ_g exp(τ s_g) a_g, for an inverse temperature τ.

        A beam can point between bins, and widens if the scores are uncertain. Before the next beam, each score is
        lowered in proportion to |a_gᴴ a_peak|².
        """
        scores = self.compute_scores(powers)
        beams = []
        for rank in range(self.settings.paths):
            peak_scores, peak_bins = scores.max(dim=1, keepdim=True)
            inverse_temperature = _LATER_BEAM_INVERSE_TEMPERATURE if rank else _FIRST_BEAM_INVERSE_TEMPERATURE
            logits = (scores - peak_scores).mul_(inverse_temperature).clamp_(min=_MIN_LOGIT)
            beams.append(self._directions.sum_responses(logits.exp_()))
            if rank + 1 < self.settings.paths:
                scores.sub_(self._directions.correlations.index_select(0, peak_bins[:, 0]), alpha=_SUPPRESSION_WEIGHT)
        parts = torch.view_as_real(torch.stack(beams, dim=1))
        parts[..., 0] += 1e-12  # An entry of exactly zero has no phase.
        scales = (parts[..., 0].square() + parts[..., 1].square()).mul_(self.settings.tx_antennas).rsqrt_()
        return (torch.view_as_complex(parts) * scales).mT

    def compute_targets(self, channels: Complex, labels: BeamPairs) -> Tensor:
        """Return [n, 2, G]: the soft labels p, and the rate loss L of steering in each direction, in bit/s/Hz.

        p_g ∝ Σ_m (SNR_m |f_mᴴ a_g|²)³ over the label precoders f. L_g = max R − R_g, for R_g = log₂(1 + snr ‖H a_g‖²).
        """
        rows = torch.from_numpy(stack_subcarriers(channels))
        precoders = self.targets(labels)
        responses = self._directions.responses
        snr = 10 ** (self.settings.snr_db / 10) / ensure_subcarrier_axis(channels).shape[1]
        beam_snrs = snr * compute_power(rows @ precoders).sum(dim=1)
        snr_fractions = functional.normalize(beam_snrs, p=1, eps=1e-30)[..., None]
        affinities = ((compute_power(precoders.mH @ responses) * snr_fractions) ** _LABEL_EXPONENT).sum(dim=1)
        sample_weights = (torch.log2(1 + beam_snrs.amax(dim=1, keepdim=True)) / _FULL_WEIGHT_RATE).clamp(max=1)
        soft_labels = functional.threshold(sample_weights * functional.normalize(affinities, p=1, eps=1e-30), 1e-12, 0)
        rates = torch.log2(1 + snr * compute_power(rows @ responses).sum(dim=1))
        return torch.stack([soft_labels, rates.amax(dim=1, keepdim=True) - rates], dim=1)

    def loss(self, channels: Complex, targets: Tensor) -> Tensor:
        """Return the expected rate loss plus the cross-entropy: the mean of softmax(2 s)·L − p·log softmax(s)."""
        directions = self._directions
        probes = self.probes()
        shifted_probes = torch.cat([directions.shift_beams(probes, shift) for shift in _GRID_SHIFTS], dim=1)
        powers = self.measure(torch.from_numpy(channels), shifted_probes).view(-1, self.probe_count)
        parameters = _ScoreParameters(*self.score_parameters)
        direction_factors = self._encode_directions(parameters)
        factors_by_shift = self._encode_users(powers, parameters).view(len(targets), len(_GRID_SHIFTS), -1)
        soft_labels, rate_losses = targets.unbind(dim=1)
        total = torch.zeros(())
        for shift, user_factors in zip(_GRID_SHIFTS, factors_by_shift.unbind(dim=1), strict=True):
            # Shifting the directions back is much cheaper than shifting every target.
            scores = user_factors @ direction_factors.roll(-shift * directions.first_axis_stride, dims=0).T
            log_probabilities = scores.log_softmax(dim=1)
            rate_loss = torch.sum((_LOSS_INVERSE_TEMPERATURE * log_probabilities).softmax(dim=1) * rate_losses)
            total = total + rate_loss - torch.sum(log_probabilities * soft_labels)
        return total / len(powers)
