import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import decomposition

from kernelrs.decomposition import PCA

X = np.random.default_rng(0).normal(size=(3000, 4)) * [4, 3, 2, 1]


@pytest.mark.parametrize(("dtype", "offset"), [("f4", 30), ("f4", 1e4), ("f4", [0, 0, 1e5, 0]), ("f8", 1e9)])
@pytest.mark.parametrize("solver", ["auto", "full", "arpack", "randomized"])
@pytest.mark.parametrize("whiten", [False, True])
def test_an_offset_changes_nothing(dtype, offset, solver, whiten):
    far = (X + offset).astype(dtype)
    far.flags.writeable = False
    reference = decomposition.PCA(3, whiten=whiten).fit(far.astype(float) - offset)
    model = PCA(3, svd_solver=solver, whiten=whiten, random_state=0)
    scores = model.fit_transform(far)
    assert scores.dtype == model.components_.dtype == dtype
    assert_allclose(model.explained_variance_, reference.explained_variance_, rtol=1e-4)
    assert_allclose(
        scores, reference.transform(far.astype(float) - offset), atol=np.spacing(far.max()) + 1e-4
    )
    assert_allclose(model.mean_, far.mean(axis=0, dtype=float), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("solver", ["auto", "covariance_eigh"])
def test_sparse_float32_with_an_offset(solver):
    far = (X + 1e4).astype("f4")
    expected = np.linalg.eigvalsh(np.cov(far.T, dtype=float))[:1:-1]
    assert_allclose(PCA(2, svd_solver=solver).fit(sp.csc_array(far)).explained_variance_, expected, rtol=1e-5)


@pytest.mark.parametrize("shape", [(3000, 4), (30, 8), (8, 30), (600, 90), (700, 64)])
@pytest.mark.parametrize("n_components", [None, 0, 3, 0.7])
@pytest.mark.parametrize("solver", ["auto", "full", "covariance_eigh"])
def test_without_an_offset_it_is_scikit_learns(shape, n_components, solver):
    samples = np.random.default_rng(0).integers(9, size=shape, dtype=np.uint8)
    ours, theirs = (
        kind(n_components, svd_solver=solver, random_state=0) for kind in (PCA, decomposition.PCA)
    )
    assert_allclose(ours.fit_transform(samples), theirs.fit_transform(samples), atol=1e-9)
    # The last axis of wide data has no variance, and so no direction.
    assert_allclose(ours.components_[:7], theirs.components_[:7], atol=1e-9)
    for name in (name for name in vars(theirs) if name.endswith("_") and name != "components_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-6, err_msg=name)


def test_a_data_frame_keeps_its_names_and_index():
    frame = pd.DataFrame(X + 1e9, columns=list("abcd"), index=np.arange(3000) + 7)
    model = PCA(2).set_output(transform="pandas")
    assert model.fit_transform(frame).index.equals(frame.index)
    assert model.feature_names_in_.tolist() == list("abcd")
