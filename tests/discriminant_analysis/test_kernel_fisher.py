import numpy as np
import pytest
import scipy.linalg
from naive_kernels import naive
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import RidgeCV
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelrs.discriminant_analysis import FisherDiscriminant, KernelFisherDiscriminant
from kernelrs.kernels import RBF

rng = np.random.default_rng(0)
X, NEW, KERNEL = rng.normal(size=(70, 3)), rng.normal(size=(20, 3)), RBF(0.3)
RADII = np.linalg.norm(X, axis=1) + 0.3 * rng.normal(size=70)
LABELS = {2: np.digitize(RADII, [1.2]), 4: np.digitize(RADII, [1, 1.5, 2.2])}


def naive_axes(K, y, alpha):
    """The leading solutions of M u = l (N + alpha I) u, for a matrix of samples by basis."""
    means = np.array([K[y == label].mean(axis=0) for label in np.unique(y)])
    within, between = K - means[y], means[y] - K.mean(axis=0)
    N = within.T @ within + alpha * np.eye(K.shape[1])
    axes = scipy.linalg.eigh(between.T @ between, N / len(y))[1][:, : -len(means) : -1]
    return axes * np.sign((means[-1] - K.mean(axis=0)) @ axes)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("n_basis", [None, 15])
@pytest.mark.parametrize("alpha", [0.01, [0.01]])
@pytest.mark.parametrize("form", ["object", "callable", "precomputed"])
def test_projections_and_nearest_means_match_the_definition(n_classes, n_basis, alpha, form):
    y, K, rows = LABELS[n_classes], naive(KERNEL, X), naive(KERNEL, NEW, X)
    train, new = (K, rows) if form == "precomputed" else (X, NEW)
    kernel = {"object": KERNEL, "callable": KERNEL.__call__}.get(form, form)
    model = KernelFisherDiscriminant(kernel=kernel, alpha=alpha, threshold="means", n_basis=n_basis)
    model.fit(train, y)
    K, rows = K[:, model.support_], rows[:, model.support_]
    axes = naive_axes(K, y, 0.01)
    assert_allclose(model.dual_coef_, axes.T, atol=1e-6)
    assert_allclose(model.transform(new), (rows - K.mean(axis=0)) @ axes, atol=1e-7)
    distances = [np.square((rows - K[y == c].mean(axis=0)) @ axes).sum(axis=1) for c in range(n_classes)]
    assert_array_equal(model.predict(new), np.argmin(distances, axis=0))


def test_two_classes_get_a_soft_margin_on_the_standardised_projection():
    model = KernelFisherDiscriminant(kernel=KERNEL, C=0.5).fit(X, LABELS[2])
    spread = model.transform(X).std()
    margin = SVC(kernel="linear", C=0.5, tol=1e-9).fit(model.transform(X) / spread, LABELS[2])
    assert_allclose(
        model.decision_function(NEW), margin.decision_function(model.transform(NEW) / spread), atol=1e-4
    )


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("n_basis", [None, 15])
def test_alpha_is_chosen_by_the_regressions_leave_one_out_error(n_classes, n_basis):
    alphas, y = [1e-6, 1e-3, 0.3, 100], LABELS[n_classes]
    model = KernelFisherDiscriminant(kernel=KERNEL, alpha=alphas, n_basis=n_basis, random_state=0).fit(X, y)
    ridge = RidgeCV(alphas, store_cv_results=True)
    ridge.fit(naive(KERNEL, X, X[model.support_]), 2 * np.eye(n_classes)[y] - 1)
    assert_allclose(model.leave_one_out_errors_, ridge.cv_results_.mean(axis=(0, 1)), rtol=1e-5)
    assert model.alpha_ == ridge.alpha_


@pytest.mark.parametrize("alpha", [1e-6, [1e-6]])
def test_the_linear_kernel_gives_fishers_discriminant(alpha):
    y = LABELS[4]
    found = KernelFisherDiscriminant(kernel="linear", alpha=alpha).fit(X, y).transform(NEW)
    assert_allclose(found * np.sqrt(66 / 70), FisherDiscriminant().fit(X, y).transform(NEW), atol=1e-4)


def test_axes_that_do_not_exist_are_zero():
    scores = KernelFisherDiscriminant(kernel="linear").fit_transform(X[:, :1], LABELS[4])
    assert scores[:, 0].std() > 0.9
    assert_allclose(scores[:, 1:], 0, atol=1e-6)


def test_samples_that_are_all_alike_give_the_larger_class():
    assert_array_equal(KernelFisherDiscriminant().fit(np.ones((5, 2)), [0, 1, 1, 1, 0]).predict(X[:3, :2]), 1)


def test_the_margin_threshold_needs_two_classes():
    with pytest.raises(ValueError, match="two classes"):
        KernelFisherDiscriminant(threshold="svm").fit(X, LABELS[4])


@parametrize_with_checks([KernelFisherDiscriminant(), KernelFisherDiscriminant(alpha=[1e-3, 1], n_basis=20)])
def test_estimator_checks(estimator, check):
    check(estimator)
