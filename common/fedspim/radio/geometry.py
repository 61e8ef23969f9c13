"""The geometry and the responses of the configured antenna arrays."""

import math
from dataclasses import dataclass

import numpy as np

from fedspim.config.groups import ArraySettings
from fedspim.core.errors import FedspimError
from fedspim.core.seeds import Stream, create_rng
from fedspim.radio.arrays import Complex, Real, compute_planar_steering, steering_vectors
from fedspim.radio.imperfections import Imperfections

ARRAY_ERRORS = ("phase_error_deg", "gain_error_db", "position_error_wavelengths", "coupling")


@dataclass(frozen=True)
class Array:
    """Antennas at half-wavelength spacing in the y-z plane, indexed column by column from the top left.

    A direction is a pair of direction cosines: u along the rows (the y axis), and v along the z axis.
    """

    antennas: int
    rows: int = 1
    bearing: float = 0.0  # Azimuth of the broadside, in radians
    imperfections: Imperfections | None = None

    def __post_init__(self) -> None:
        if self.antennas % self.rows:
            raise FedspimError(f"{self.antennas} antennas cannot be laid out in {self.rows} equal rows")

    @property
    def columns(self) -> int:
        return self.antennas // self.rows

    @property
    def shape(self) -> tuple[int, ...]:
        """The antenna count along each axis. A linear array has one axis, whether horizontal or vertical."""
        return (self.columns, self.rows) if min(self.columns, self.rows) > 1 else (self.antennas,)

    def responses(self, across: Real, up: Real | float = 0.0) -> Complex:
        """Compute the paper's a [..., N, L], at unit norm and with imperfections, for u = `across` and v = `up`."""
        if self.imperfections:
            return self.imperfections.responses(across, up, self.rows)
        if self.rows == 1:
            return steering_vectors(across, self.antennas)
        return compute_planar_steering(np.stack(np.broadcast_arrays(across, -up), axis=-1), (self.columns, self.rows))

    def to_cosines(self, angles: Real) -> Real:
        """Convert azimuths φ and zeniths θ [2, ...] to u = sin θ sin(φ − bearing) and v = cos θ [2, ...]."""
        return np.stack([np.sin(angles[1]) * np.sin(angles[0] - self.bearing), np.cos(angles[1])])

    def compute_center_phase(self, cosines: Real) -> Real:
        """Compute the phase lag [...] in radians of the array's center behind antenna 0, for `cosines` [2, ...]."""
        lag: Real = np.pi / 2 * ((self.columns - 1) * cosines[0] - (self.rows - 1) * cosines[1])
        return lag


def create_arrays(settings: ArraySettings) -> tuple[Array, Array]:
    """Create a user's receive array and the base station's transmit array."""
    imperfections = None if is_ideal(settings) else _draw_imperfections(settings)
    tx_array = Array(settings.tx_antennas, settings.tx_rows, math.radians(settings.tx_bearing_deg), imperfections)
    return Array(settings.rx_antennas, settings.rx_rows), tx_array


def is_ideal(settings: ArraySettings) -> bool:
    """Return whether all array error settings are zero."""
    return not any(getattr(settings, name) for name in ARRAY_ERRORS)


def _draw_imperfections(settings: ArraySettings) -> Imperfections:
    """Draw the array errors of `settings.seed`. Only channel generation may use them, never a solver or a model."""
    rng = create_rng(settings.seed, Stream.ARRAY)
    phases, decibels, offsets = rng.standard_normal((3, settings.tx_antennas))
    return Imperfections(
        10 ** (settings.gain_error_db * decibels / 20) * np.exp(1j * np.radians(settings.phase_error_deg) * phases),
        settings.position_error_wavelengths * offsets,
        settings.coupling * np.exp(2j * np.pi * rng.random()),
    )
