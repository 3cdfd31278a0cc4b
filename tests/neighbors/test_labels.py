"""Labels looked up and summed by the core, against NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from kernelrs import _core
from kernelrs._labels import encode_labels, positions
from kernelrs._validation import to_core


@pytest.mark.parametrize("dtype", ["?", "i1", ">i2", "u4", "i8", "f2", "f4", "f8", "U3", "U11"])
@pytest.mark.parametrize("length", [1500, 70_000])
def test_labels_are_numpys_with_rare_classes_and_strides(dtype, length):
    y = (np.random.default_rng(0).geometric(0.2, 2 * length) - 1).astype(dtype)[::2]
    for found, expected in zip(encode_labels(y), np.unique(y, return_inverse=True), strict=True):
        assert_array_equal(found, expected)


def test_both_zeros_are_one_class():
    classes, labels = encode_labels(np.tile([0.0, -0.0, 1.0], 1000))
    assert_array_equal(classes, [0, 1])
    assert_array_equal(labels, np.tile([0, 0, 1], 1000))


@pytest.mark.parametrize(("rare", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (0.5, "continuous")])
def test_one_bad_label_among_many_is_refused(rare, message):
    with pytest.raises(ValueError, match=message):
        encode_labels(np.r_[0, rare, np.ones(5000)])


def test_an_unknown_label_is_refused():
    with pytest.raises(ValueError, match="not in"):
        positions(np.array([0, 1]), np.r_[np.ones(5000, int), 2])


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_sums_by_group_on_any_threads(storage):
    rng = np.random.default_rng(0)
    X, groups, weights = (
        rng.poisson(1, (50_000, 9)).astype("f4"),
        rng.integers(4, size=50_000),
        rng.random(50_000),
    )
    alone, shared = (
        _core.sum_by_group(groups, 5, to_core(storage(X)), weights, threads) for threads in (1, 3)
    )
    assert_array_equal(alone, shared)
    assert_allclose(alone, ((groups == np.arange(5)[:, None]) * weights) @ np.c_[X, np.ones(50_000)])
