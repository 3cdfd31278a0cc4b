import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import load_digits, load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelrs.bayes import GaussianBayes

X, y = (part[20:] for part in load_iris(return_X_y=True))
KINDS = ["full", "tied", "diag", "spherical"]
rng = np.random.default_rng(0)


def naive_covariances(X, y, kind):
    full = np.array([np.cov(X[y == label].T, bias=True) for label in range(3)])
    return {
        "full": full,
        "tied": [np.average(full, axis=0, weights=np.bincount(y))] * 3,
        "diag": [np.diag(matrix.diagonal()) for matrix in full],
        "spherical": [matrix.diagonal().mean() * np.eye(len(matrix)) for matrix in full],
    }[kind]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("width", [3, 100])
def test_likelihoods_are_normal_densities(kind, width, tmp_path):
    labels = np.arange(900) % 3
    samples = rng.normal(size=(900, width)) * (1 + labels[:, None]) + rng.normal(size=(900, 1))
    joblib.dump(GaussianBayes(kind, priors=[0.5, 0.3, 0.2]).fit(samples, labels), tmp_path / "model")
    model = joblib.load(tmp_path / "model", mmap_mode="r")
    expected = np.column_stack(
        [
            stats.multivariate_normal(samples[labels == label].mean(axis=0), matrix).logpdf(samples)
            for label, matrix in enumerate(naive_covariances(samples, labels, kind))
        ]
    )
    joint = np.exp(expected) * [0.5, 0.3, 0.2]
    assert_allclose(model.log_likelihood(samples), expected)
    assert_allclose(model.predict_joint_log_proba(samples), expected + np.log([0.5, 0.3, 0.2]))
    assert_allclose(model.predict_proba(samples), joint / joint.sum(axis=1, keepdims=True), atol=1e-10)
    assert_allclose(model.log_likelihood_ratio(samples, (2, 0)), expected[:, 0] - expected[:, 2], atol=1e-9)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (GaussianBayes(), QuadraticDiscriminantAnalysis()),
        (GaussianBayes(shrinkage=0.3), QuadraticDiscriminantAnalysis(solver="eigen", shrinkage=0.3)),
        (GaussianBayes("tied"), LinearDiscriminantAnalysis()),
        (GaussianBayes("tied", shrinkage=0.3), LinearDiscriminantAnalysis("lsqr", shrinkage=0.3)),
        (GaussianBayes("diag"), GaussianNB(var_smoothing=0)),
    ],
)
def test_it_agrees_with_scikit_learn(ours, theirs):
    assert_allclose(ours.fit(X, y).predict_log_proba(X), theirs.fit(X, y).predict_log_proba(X), atol=1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_offsets_and_constant_columns_change_nothing(kind):
    expected = GaussianBayes(kind).fit(X, y).log_likelihood(X)
    model = GaussianBayes(kind).fit(np.c_[X + 1e7, np.full(len(X), 0.1)], y)
    assert_allclose(model.log_likelihood(np.c_[X + 1e7, rng.normal(size=len(X))]), expected, atol=1e-4)
    assert_array_equal(model.features_, range(4))


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_redundant_columns_and_units_change_no_posterior(kind):
    changed = np.c_[X, X[:, 0] + X[:, 1]] * np.logspace(-9, 9, 5)
    found = GaussianBayes(kind).fit(changed, y).predict_log_proba(changed)
    assert_allclose(found, GaussianBayes(kind).fit(X, y).predict_log_proba(X), atol=1e-8)


@pytest.mark.parametrize(("rows", "accuracy"), [(1000, 0.9), (100, 0.7), (10, 0.4)])
def test_singular_covariances_work_by_default(rows, accuracy):
    pixels, digits = load_digits(return_X_y=True)
    assert GaussianBayes().fit(pixels[:rows], digits[:rows]).score(pixels[1000:], digits[1000:]) > accuracy


def test_automatic_shrinkage_matches_its_formula():
    target = np.diag(naive_covariances(X, y, "tied")[0].diagonal())
    model, root = GaussianBayes(shrinkage="auto").fit(X, y), np.sqrt(np.linalg.inv(target))
    for count, plain, found in zip(
        np.bincount(y), naive_covariances(X, y, "full"), model.covariances_, strict=True
    ):
        R = root @ plain @ root
        amount = (np.sum(R**2) + max(R.trace(), 4) ** 2) / (count + 1) / np.sum((R - np.eye(4)) ** 2)
        assert_allclose(found, (1 - amount) * plain + amount * target)


@pytest.mark.parametrize("kind", KINDS)
def test_degenerate_classes(kind):
    assert_allclose(
        GaussianBayes(kind).fit(np.ones((4, 2)), [0, 1, 1, 1]).predict_proba([[5, 5]]), [[0.25, 0.75]]
    )
    assert_array_equal(GaussianBayes(kind).fit([[0], [1]], [0, 1]).predict([[0.4], [0.6]]), [0, 1])
    assert 0 not in GaussianBayes(kind).fit(X, y, y > 0).predict(X)


@pytest.mark.parametrize("kind", KINDS)
def test_far_points_keep_finite_log_posteriors(kind):
    logs = GaussianBayes(kind).fit(X, y).predict_log_proba(1e4 * X)
    assert np.isfinite(logs).all() and logs.min() < -1e4


def test_covariances_are_taken_about_given_means():
    model = GaussianBayes(means=np.zeros((3, 4))).fit(X, y)
    assert_allclose(model.covariances_[1], X[y == 1].T @ X[y == 1] / 50)


@pytest.mark.parametrize(
    ("kind", "covariances"),
    [
        ("full", [[[1, 0.5], [0.5, 1]], [[3, -1], [-1, 0.7]]]),
        ("tied", [[1, 0.5], [0.5, 2]]),
        ("diag", [[1, 2], [0.3, 3]]),
        ("spherical", [0.5, 3]),
    ],
)
def test_bounds_and_error_match_quadrature(kind, covariances):
    means, priors = [[0, 0], [1.5, 1]], [0.7, 0.3]
    model = GaussianBayes.from_parameters(means, covariances, priors, covariance_type=kind)
    grid = np.mgrid[-12:12:0.05, -12:12:0.05].reshape(2, -1).T
    p, q = (
        prior * stats.multivariate_normal(mean, matrix).pdf(grid) * 0.05**2
        for prior, mean, matrix in zip(
            priors, means, [covariances] * 2 if kind == "tied" else covariances, strict=True
        )
    )
    integrals = {s: (p**s * q ** (1 - s)).sum() for s in np.arange(41) / 40}
    assert model.chernoff_bound(0.2) == pytest.approx(integrals[0.2])
    assert model.bhattacharyya_bound() == pytest.approx(integrals[0.5])
    assert model.chernoff_bound() == pytest.approx(min(integrals.values()), rel=1e-3)
    assert model.error_probability() == pytest.approx(
        np.minimum(p, q).sum(), abs=1e-5 if kind == "tied" else 2e-3
    )
    assert model.error_probability() < model.chernoff_bound() <= model.bhattacharyya_bound()


def test_three_classes_on_a_line():
    model = GaussianBayes.from_parameters([[0], [4], [8]], [[1]], covariance_type="tied")
    assert model.error_probability() == pytest.approx(4 / 3 * stats.norm.cdf(-2), abs=1e-3)
    assert model.bhattacharyya_bound() == pytest.approx((2 * np.exp(-2) + np.exp(-8)) / 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": [0.5, 0.5]}, "3 numbers"),
        ({"priors": [0.5, 0.5, 0.5]}, "sum to 1"),
        ({"means": np.zeros((3, 2))}, "shape"),
        ({"covariances": np.eye(4)}, "shape"),
        ({"covariances": [2 - np.eye(4)] * 3}, "semidefinite"),
        ({"covariances": [np.tri(4)] * 3}, "symmetric"),
        ({"covariance_type": "spherical", "covariances": [1, 1, -1]}, "semidefinite"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        GaussianBayes(**options).fit(X, y)


@parametrize_with_checks([GaussianBayes(kind) for kind in KINDS])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_a_far_class_without_weight_changes_nothing(kind):
    expected = GaussianBayes(kind).fit(X, y).predict_proba(X)
    model = GaussianBayes(kind).fit(np.vstack([X, X[0] + 1e12]), [*y, 3], [*np.ones(len(y)), 0])
    assert_allclose(model.means_[3], X.mean(axis=0))
    assert_allclose(model.predict_proba(X)[:, :3], expected, atol=1e-9)


def test_a_far_class_does_not_blur_the_others():
    means = np.array([[0.0], [1.0], [1e9]])
    model = GaussianBayes.from_parameters(means, [[1.0]], covariance_type="tied")
    assert_allclose(model.log_likelihood_ratio([[0.2], [3.0]], pair=(0, 1)), [-0.3, 2.5])


def test_an_outlier_in_one_class_does_not_blur_the_other():
    model = GaussianBayes().fit([[0.0], [2.0], [5.0], [1e20]], [0, 0, 1, 1])
    assert_allclose(model.log_likelihood([[0.5], [3.0]])[:, 0], stats.norm(1, 1).logpdf([0.5, 3.0]))
