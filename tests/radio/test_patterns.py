import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedspim.radio.patterns import choose_patterns


@given(st.integers(1, 70), st.integers(1, 4), st.integers(1, 300))
def test_group_varies_only_measured_user(users, paths, budget):
    patterns = choose_patterns(np.full((2, users, paths), 1 / paths), budget, np.random.default_rng(0))
    assert patterns.paths.shape[1] <= max(budget, 2 * paths - 1)
    for trial_paths, measured in zip(patterns.paths, patterns.measured_users, strict=True):
        assert len(set(measured)) == len(measured)
        assert all(
            np.ptp(np.bincount(user_paths, minlength=paths)) == 0 for user_paths in trial_paths[patterns.rate_indices].T
        )
        for user, groups in zip(measured, patterns.groups, strict=True):
            assert (np.sort(trial_paths[groups][..., user]) == np.arange(paths)).all()
            others = np.delete(trial_paths[groups], user, axis=-1)
            assert (others == others[:, :1]).all()


def test_patterns_within_budget_are_enumerated():
    patterns = choose_patterns(np.full((1, 3, 3), 1 / 3), 27, np.random.default_rng(0))
    assert len({tuple(pattern) for pattern in patterns.paths[0]}) == 27
    assert all(sorted(groups.ravel()) == list(range(27)) for groups in patterns.groups)


def test_sampling_is_uniform_over_users():
    patterns = choose_patterns(np.full((2000, 64, 2), 0.5), 32, np.random.default_rng(0))
    np.testing.assert_allclose(patterns.paths.mean(axis=(0, 1)), 0.5, atol=0.05)
    np.testing.assert_allclose(np.bincount(patterns.measured_users.ravel()) / 2000, 30 / 64, atol=0.05)
