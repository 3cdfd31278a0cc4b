"""What makes the estimators drop-ins: layouts, kinds of input, kernels, pickles and errors."""

import inspect
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from svm_reference import blobs

import kernelrs.svm
from kernelrs import kernels as k
from kernelrs.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

KINDS = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]
X, y = blobs(60, 4)


def values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("kind", KINDS)
def test_parameters_and_defaults_are_scikit_learns(kind):
    theirs = getattr(sklearn.svm, kind.__name__)().get_params()
    ours = kind().get_params()
    assert {name: ours[name] for name in theirs} == theirs | (
        {"probability": False} if "probability" in theirs else {}
    )
    assert not hasattr(kind(**theirs).fit(X, y), "predict_proba")
    assert all(name in inspect.getdoc(kind) for name in ours)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
def test_fitted_attributes_have_scikit_learns_layout(kind, n_classes, form):
    X, y = blobs(48, 30, n_classes)
    ours, theirs = (
        make(kernel="linear", tol=1e-9).fit(form(X), y)
        for make in (kind, getattr(sklearn.svm, kind.__name__))
    )
    names = [name for name in vars(theirs) if name[0] != "_" and name[-1] == "_"]
    assert ours.n_support_.sum() == len(theirs.support_)
    for name in [*names, "n_support_", "coef_"]:
        found, expected = getattr(ours, name), getattr(theirs, name)
        assert type(found) is type(expected), name
        found, expected = (
            value.toarray() if sp.issparse(value) else np.asarray(value) for value in (found, expected)
        )
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), name
        if name != "n_iter_":
            assert_allclose(found, expected, atol=1e-4, err_msg=name)
    assert_allclose(values(ours, X * 2), values(theirs, X * 2), atol=1e-4)


def test_other_names_are_scikit_learns_own_and_load_late():
    assert all(getattr(kernelrs.svm, name) for name in sklearn.svm.__all__)
    assert kernelrs.svm.LinearSVC is sklearn.svm.LinearSVC
    check = "import sys, kernelrs; assert 'numpy' not in sys.modules; "
    check += "import kernelrs.svm; assert 'sklearn.svm' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_every_form_of_input_gives_the_same_model():
    whole = (X * 9).round().clip(-100, 100)
    expected = SVC().fit(whole, y).decision_function(whole)
    wide_indices = sp.csr_matrix(whole)
    wide_indices.indices, wide_indices.indptr = (
        wide_indices.indices.astype("i8"),
        wide_indices.indptr.astype("i8"),
    )
    # Each entry twice, at half its value, with the columns in reverse.
    repeated = sp.csr_matrix(
        (np.repeat(whole[:, ::-1] / 2, 2), np.tile([3, 3, 2, 2, 1, 1, 0, 0], 60), np.arange(61) * 8)
    )
    repeated.data.flags.writeable = repeated.indices.flags.writeable = False
    unaligned = np.frombuffer(b"." + whole.tobytes(), offset=1).reshape(whole.shape)
    forms = [whole.astype(dtype) for dtype in ("i1", "i8", "f2", "f4", ">f8", "O")]
    forms += [
        whole.tolist(),
        np.asfortranarray(whole),
        whole.repeat(2, axis=0)[::2],
        unaligned,
        pd.DataFrame(whole),
    ]
    for form in [*forms, sp.coo_array(whole), wide_indices, repeated]:
        assert_array_equal(SVC().fit(form, y).decision_function(form), expected)
    assert_array_equal(repeated.indices[:3], [3, 3, 2])


def test_data_frames_and_text_labels():
    frame, names = pd.DataFrame(X, columns=list("abcd")), pd.Series(np.array(["no", "yes"])[y])
    model = SVC().fit(frame, names)
    assert_array_equal(model.predict(frame) == "yes", SVC().fit(X, y).predict(X))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("bacd")])
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [50, 2200])
def test_names_objects_functions_and_matrices_are_one_kernel(kind, n):
    X, y = blobs(n, 4, n_classes=3, spread=0.5)
    kernel, largest = k.Laplacian(0.3), [0]

    def function(left, right):
        largest[0] = max(largest[0], len(left) * len(right))
        return kernel(np.array(left), np.array(right))

    expected = values(kind(kernel="laplacian", gamma=0.3, tol=1e-5).fit(X, y), X[:40])
    assert_array_equal(values(kind(kernel=kernel, tol=1e-5).fit(X, y), X[:40]), expected)
    assert_allclose(
        values(kind(kernel=function, tol=1e-5).fit(X.tolist(), y), X[:40].tolist()), expected, atol=1e-3
    )
    assert largest[0] < 2200**2
    given = kind(kernel="precomputed", tol=1e-5).fit(kernel(X), y)
    assert_allclose(values(given, kernel(X[:40], X)), expected, atol=1e-3)


def test_a_kernel_object_is_tuned_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), SVC(kernel=k.RBF()))
    search = GridSearchCV(pipeline, {"svc__kernel__gamma": [1e3, 0.1]}, cv=3).fit(X, y)
    assert search.best_estimator_[-1].kernel_.gamma == 0.1
    assert pipeline[-1].kernel.gamma is None


@pytest.mark.parametrize(("kernel", "offset"), [("linear", 1e4), ("linear", 1e8), ("rbf", 1e8)])
@pytest.mark.parametrize("kind", [SVC, NuSVR])
@pytest.mark.parametrize("n", [60, 600])
def test_an_offset_changes_nothing(kind, kernel, offset, n):
    X, y = blobs(n, 4)
    near, far = (values(kind(kernel=kernel, gamma=0.3).fit(Z, y), Z) for Z in (X, X + offset))
    assert_allclose(far, near, atol=1e-2)


@pytest.mark.parametrize("nu", [1e-7, 0.02, 0.5, 1])
@pytest.mark.parametrize("n", [100, 1000])
def test_no_more_than_nu_of_the_training_rows_are_outside(nu, n):
    X = blobs(n, 3)[0]
    model = OneClassSVM(nu=nu).fit(X)
    assert (model.predict(X) < 0).mean() <= nu <= len(model.support_) / n


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", [SVC, NuSVC])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities_are_as_good_as_libsvms(kind, n_classes):
    X, y = blobs(2400, 8, n_classes)
    options = {"probability": True, "random_state": 0} | ({"nu": 0.7} if kind is NuSVC else {})
    ours, theirs = (
        make(**options).fit(X[:900], y[:900]) for make in (kind, getattr(sklearn.svm, kind.__name__))
    )
    found, expected = ours.predict_proba(X[900:]), theirs.predict_proba(X[900:])
    assert abs(found - expected).mean() < 0.02
    assert log_loss(y[900:], found) < log_loss(y[900:], expected) + 0.01
    assert_allclose(ours.probA_, theirs.probA_, rtol=0.2)


def test_probabilities_come_from_held_out_rows():
    X = blobs(600, 8)[0]
    noise = np.random.default_rng(0).integers(0, 2, 600)
    model = SVC(C=1e3, gamma=1, probability=True, random_state=0).fit(X, noise)
    assert model.score(X, noise) == 1
    assert abs(model.predict_proba(X) - 0.5).max() < 0.25


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_pickles_are_plain_versioned_and_mappable(kind, form, tmp_path):
    model = kind().fit(form(X), y)
    expected, saved = values(model, X), pickle.dumps(model)
    assert b"kernelrs._core" not in saved and b"kernelrs.svm._" not in saved
    joblib.dump(model, tmp_path / "model")
    for loaded in (pickle.loads(saved), joblib.load(tmp_path / "model", mmap_mode="r")):
        assert_array_equal(values(loaded, X), expected)
    with pytest.raises(ValueError, match="state version 99"):
        kind().__setstate__(model.__getstate__() | {"_kernelrs_state_version": 99})


def test_one_model_serves_many_python_threads():
    X, y = blobs(1500, 20, n_classes=3)
    model = SVC().fit(X, y)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.predict, [X] * 8))
    assert_array_equal(results, [SVC().fit(X, y).predict(X)] * 8)


def raising(left, right):
    raise ZeroDivisionError("from the kernel")


def raising_later(left, right):
    return left @ right.T if left is right else raising(left, right)


@pytest.mark.parametrize(
    ("parameters", "data", "error", "message"),
    [
        ({}, (X * np.nan, y), ValueError, "NaN"),
        ({"gamma": 1}, (X * np.inf, y), ValueError, "infinity"),
        ({}, (X[:0], y[:0]), ValueError, "0 sample"),
        ({}, (X, y * 0), ValueError, "greater than one"),
        ({}, (X, y[1:]), ValueError, "inconsistent"),
        ({}, (X, y + 0.5), ValueError, "continuous"),
        ({}, (X, y, y), ValueError, "same class"),
        ({}, (X, y, y * np.nan), ValueError, "sample_weight contains NaN"),
        ({}, (X, y, y[1:]), ValueError, "sample_weight has shape"),
        ({}, (X, y, np.full(60, 1e308)), ValueError, "too large"),
        ({"C": 0}, (X, y), ValueError, "'C' parameter"),
        ({"tol": np.nan}, (X, y), ValueError, "'tol' parameter"),
        ({"n_jobs": 0}, (X, y), ValueError, "'n_jobs' parameter"),
        ({"kernel": "chi2"}, (X, y), ValueError, "negative"),
        ({"kernel": "poly", "gamma": 1e200}, (X, y), ValueError, "not finite"),
        ({"kernel": k.Polynomial(0.5, 1, 0)}, (X, y), ValueError, "undefined"),
        ({"kernel": "precomputed"}, (X, y), ValueError, "square"),
        ({"kernel": "precomputed"}, (np.tri(60), y), ValueError, "symmetric"),
        ({"kernel": "precomputed"}, (np.where(np.eye(60, k=9), np.nan, 1), y), ValueError, "NaN"),
        ({"kernel": lambda left, right: left @ (right + 1).T}, blobs(2100), ValueError, "symmetric"),
        ({"kernel": lambda left, right: left}, (X, y), ValueError, "shape"),
        ({"kernel": raising}, (X, y), ZeroDivisionError, "from the kernel"),
        ({"kernel": raising_later}, blobs(2100), ZeroDivisionError, "from the kernel"),
        ({"C": np.inf, "kernel": "linear"}, (X, y), ValueError, "separable"),
        ({"C": np.inf, "kernel": "poly"}, blobs(3000, 3), ValueError, "separable"),
        ({"C": np.inf}, (np.r_[blobs(400)[0], blobs(400)[0]], np.arange(800) < 400), ValueError, "separable"),
    ],
)
def test_a_failed_fit_names_the_cause_and_keeps_the_earlier_model(parameters, data, error, message):
    model = SVC().fit(X[:, :2], y + 5)
    expected = model.predict(X[:, :2])
    with pytest.raises(error, match=message):
        model.set_params(**parameters).fit(*data)
    assert_array_equal(model.predict(X[:, :2]), expected)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_bad_queries_are_named(kernel):
    model = SVC(kernel=kernel).fit(X, y)
    for queries, message in [
        (X * np.nan, "NaN"),
        (X[:, :3], "3 features"),
        (X[0], "2D"),
        (X[:0], "0 sample"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(queries)


@pytest.mark.parametrize("name", ["dual_coef_", "intercept_", "support_vectors_", "support_"])
def test_an_attribute_of_the_wrong_shape_is_refused(name):
    model = SVC().fit(X, y)
    vars(model)[name] = np.repeat(getattr(model, name), 2, axis=0)
    with pytest.raises(ValueError, match=r"not match|altered"):
        model.predict(X)
