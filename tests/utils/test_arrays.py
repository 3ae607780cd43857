import numpy as np
import pytest
from scipy.stats import rankdata

from kblend.utils.arrays import MIN_PACKED_SORT_LENGTH, compute_doubled_ranks

TRANSFORMS = {
    "continuous": lambda values: values,
    "float32": lambda values: values.astype(np.float32),
    "ties and signed zeros": lambda values: values.round(1),
    "differences in the last bits": lambda values: 1 + values * 1e-14,
    "subnormal": lambda values: values * 1e-320,
    "infinite": lambda values: np.where(np.abs(values) > 2, values * np.inf, values),
    "large integers": lambda values: 2**60 + (values * 1000).astype(np.int64),
    "boolean": lambda values: values > 0,
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("length", [50, MIN_PACKED_SORT_LENGTH, 1 << 14])
def test_ranks_match_scipy(name, length):
    values = TRANSFORMS[name](np.random.default_rng(0).standard_normal(length))
    dense_values = np.unique(values, return_inverse=True)[1]
    np.testing.assert_array_equal(compute_doubled_ranks(values), 2 * (rankdata(dense_values) - 1))
