import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import logsumexp

from fedspim import api
from fedspim.radio.arrays import hermitian

ONE_PATH = api.simulate(4, users=1, paths=1, tx_antennas=8, rx_antennas=2)
ONE_BEAM = api.one_beam(ONE_PATH)
Q = stats.norm.sf


def compute_square_qam_ber(order, snr):
    """Compute the exact bit error rate, by Cho and Yoon (2002)."""
    level_count = round(order**0.5)
    bits = level_count.bit_length() - 1
    step = (3 * snr / (order - 1)) ** 0.5
    return sum(
        (-1) ** (i * 2**k // level_count) * (2**k - int(i * 2**k / level_count + 0.5)) * 2 * Q((2 * i + 1) * step)
        for k in range(bits)
        for i in range(level_count - level_count // 2 ** (k + 1))
    ) / (level_count * bits)


@pytest.mark.parametrize(("qam", "snr_db"), [(2, 0), (2, 6), (4, 3), (4, 9), (16, 5), (16, 16), (64, 10), (64, 22)])
def test_single_path_matches_analytic_error_rates(qam, snr_db):
    rates = api.error_rates(ONE_PATH, ONE_BEAM, snr_db, qam, errors=3000)
    snr = 10 ** (snr_db / 10)
    bit = symbol = Q((2 * snr) ** 0.5)
    if qam > 2:
        bit = compute_square_qam_ber(qam, snr)
        symbol = 1 - (1 - 2 * (1 - qam**-0.5) * Q((3 * snr / (qam - 1)) ** 0.5)) ** 2
    assert (rates.bit, rates.symbol) == pytest.approx((bit, symbol), rel=0.05)
    assert (rates.index, rates.bits_per_use) == (0, np.log2(qam))
    assert 0.85 * bit < rates.bit_interval[0] < rates.bit < rates.bit_interval[1] < 1.15 * bit


@pytest.mark.parametrize(("level_count", "snr_db"), [(2, 0), (4, 8), (8, 17)])
def test_mutual_information_matches_pam_integral(level_count, snr_db):
    levels = np.arange(level_count) - (level_count - 1) / 2
    levels *= (10 ** (snr_db / 10) / np.mean(levels**2)) ** 0.5

    def compute_entropy_density(y):
        log_density = logsumexp(stats.norm.logpdf(y - levels)) - np.log(level_count)
        return -np.exp(log_density) * log_density

    nats = integrate.quad(compute_entropy_density, levels[0] - 8, levels[-1] + 8)[0] - stats.norm.entropy()
    actual = api.error_rates(ONE_PATH, ONE_BEAM, snr_db, level_count**2).mutual_information
    assert actual == pytest.approx(2 * nats / np.log(2), abs=0.02)


def test_orthogonal_paths_match_biorthogonal_signaling():
    precoders, combiners = (api.steering_vectors(np.array([[[0, 0.5]]] * 4), size) for size in (8, 4))
    cell = combiners @ hermitian(precoders)
    beams = api.Beams(precoders, combiners, np.full((4, 1, 2), 0.5))
    rates = api.error_rates(cell, beams, 6, qam=2, normalize=False)
    # Rotated by 45°, these four signals are QPSK. An index error is an error in exactly one of its two bits.
    bit_error_rate = Q(10 ** (6 / 20))
    assert (rates.symbol, rates.index) == pytest.approx(
        (1 - (1 - bit_error_rate) ** 2, 2 * bit_error_rate * (1 - bit_error_rate)), rel=0.04
    )
    assert api.error_rates(cell, beams, 30, qam=16, symbols=1000)[-3:-1] == pytest.approx((5, 5), abs=1e-3)


def test_wideband_ber_is_subcarrier_mean():
    gains = np.array([0.4, 1, 1.6])
    band = ONE_PATH[:, :, None] * (gains**0.5 * [1, 1j, -1])[:, None, None]
    assert api.error_rates(band, ONE_BEAM, 7).bit == pytest.approx(Q((gains * 10**0.7) ** 0.5).mean(), rel=0.03)


def test_simulation_stops_at_error_or_symbol_limit():
    noisy, clean = (api.error_rates(ONE_PATH, ONE_BEAM, snr_db, errors=100, symbols=500_000) for snr_db in (0, 30))
    assert noisy.symbols < 500_000 <= clean.symbols < 700_000
    assert clean.bit == clean.bit_interval[0] == 0 < clean.bit_interval[1] < 1e-5


@pytest.fixture(scope="module")
def cell():
    return api.simulate(300)


@pytest.mark.parametrize(
    ("snr_db", "expected_spim", "expected_single"), [(10, 0.22, 0.31), (20, 0.054, 0.0009), (30, 0.017, 0)]
)
def test_symbol_errors_match_independent_implementation(cell, snr_db, expected_spim, expected_single):
    spim = api.error_rates(cell, api.design(cell, spim="uniform"), snr_db, 4, symbols=1)
    assert spim.symbol == pytest.approx(expected_spim, rel=0.2)
    assert snr_db < 30 or spim.index > 0.9 * spim.symbol
    single = api.error_rates(cell, api.one_beam(cell), snr_db, 16, symbols=1)
    assert single.symbol == pytest.approx(expected_single, rel=0.1, abs=8e-4)


@pytest.mark.parametrize("bits", [3, 6])
@pytest.mark.parametrize("snr_db", [5, 15, 25, 40])
def test_adaptive_ber_is_at_most_single_beam_ber(cell, bits, snr_db):
    cell = cell[:60]
    adaptive, single = (
        api.error_rates(cell, beams, snr_db, bits_per_use=bits, symbols=1)
        for beams in (api.design(cell, snr_db=snr_db, bits_per_use=bits), api.one_beam(cell))
    )
    assert adaptive.bits_per_use == single.bits_per_use == bits
    assert adaptive.bit <= 1.03 * single.bit + 2e-5
    assert snr_db < 40 or adaptive.bit == 0


def test_spim_lowers_ber_by_reducing_qam_order():
    cell = api.simulate(40, users=1, cell_degrees=(10, 170))
    adaptive, single = (
        api.error_rates(cell, beams, 14, bits_per_use=3, symbols=100_000).bit
        for beams in (api.design(cell, snr_db=14, bits_per_use=3), api.one_beam(cell))
    )
    assert adaptive < 0.5 * single
