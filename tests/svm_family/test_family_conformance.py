import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks
from svm_reference import blobs

from kernelrs import kernels as k
from kernelrs import svm
from kernelrs.cluster import SupportVectorClustering

MODELS = [
    svm.IncrementalSVC(),
    svm.OnlineSVC(random_state=0),
    svm.CentralSVC(n_clusters=4, random_state=0),
    svm.FuzzySVC(),
    svm.FuzzySVC(membership="density"),
    svm.ReducedSVC(60, random_state=0),
    svm.SVDD(),
]
X, y = blobs(330, 4, 3)


@parametrize_with_checks([*MODELS, SupportVectorClustering()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_every_form_of_kernel_and_input_gives_one_model(model):
    model = clone(model).set_params(gamma=0.2, tol=1e-9)
    expected = model.fit(X, y).decision_function(X)
    frame = pd.DataFrame(X, columns=list("abcd"))
    forms = [
        (k.RBF(0.2), X),
        (lambda A, B: k.rbf_kernel(A, B, 0.2), X),
        ("rbf", sp.csr_array(X)),
        ("rbf", frame),
    ]
    if isinstance(model, svm.FuzzySVC | svm.ReducedSVC):
        forms.append(("precomputed", k.rbf_kernel(X, gamma=0.2)))
    else:
        with pytest.raises(ValueError, match="'kernel' parameter"):
            clone(model).set_params(kernel="precomputed").fit(X @ X.T, y)
    for kernel, data in forms:
        assert_allclose(
            model.set_params(kernel=kernel).fit(data, y).decision_function(data), expected, atol=1e-6
        )


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_threads_and_pickles_change_nothing(model, tmp_path):
    one, three = (clone(model).set_params(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    joblib.dump(three, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(loaded.decision_function(X), one.decision_function(X))
    assert b"kernelrs.svm._" not in pickle.dumps(one) and b"kernelrs._core" not in pickle.dumps(one)
    if hasattr(model, "partial_fit"):
        loaded.partial_fit(X[:1] + 0.1, 1 - y[:1] % 2), one.partial_fit(X[:1] + 0.1, 1 - y[:1] % 2)
        assert_allclose(loaded.objective_, one.objective_, rtol=1e-6)


def test_the_rest_of_sklearn_cluster_is_offered():
    import sklearn.cluster

    from kernelrs import cluster

    assert set(sklearn.cluster.__all__) < set(cluster.__all__)
    assert cluster.KMeans is sklearn.cluster.KMeans
    assert np.all([hasattr(cluster, name) for name in cluster.__all__])
