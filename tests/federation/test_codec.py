import hypothesis
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedspim.federation.codec import Codec


@hypothesis.given(arrays(np.float32, st.integers(0, 50)))
def test_float_payload_round_trips(values):
    payload = Codec(32).encode(values)
    assert len(payload) == 4 * len(values) == 4 * Codec(32).count_symbols(len(payload))
    np.testing.assert_array_equal(Codec(32).decode(payload), values)


@hypothesis.given(
    st.sampled_from([8, 16]),
    st.sampled_from([1, 2, 255, 256, 257, 512, 1000]),
    st.integers(-30, 30),
    st.integers(0, 99),
)
def test_quantization_error_is_at_most_half_a_step(bits, count, exponent, seed):
    values = (np.random.default_rng(seed).normal(size=count) * 10.0**exponent).astype(np.float32)
    values[256:512] *= 1e-3
    codec = Codec(bits)
    blocks = [values[start : start + 256] for start in range(0, count, 256)]
    payload = codec.encode(values)
    assert len(payload) == codec.count_bytes(count) == count * bits // 8 + 4 * len(blocks)
    assert codec.count_symbols(len(payload)) == count + len(blocks)
    half_steps = np.concatenate([np.full(len(block), np.abs(block).max() / (2**bits - 2)) for block in blocks])
    assert (np.abs(codec.decode(payload) - values) <= 1.02 * half_steps + 1e-38).all()


def test_zero_block_round_trips():
    assert not Codec(8).decode(Codec(8).encode(np.zeros(300, dtype=np.float32))).any()
