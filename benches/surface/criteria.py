"""The functions that score a model. Their peers apply each formula to a fit of scikit-learn's."""

import numpy as np
from inputs import CASES, dense
from scipy.optimize import linprog
from scipy.special import expit
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.svm import SVC, OneClassSVM
from subject import OURS, Subject, find, function

FOLDS = StratifiedKFold(3)
TWO_CLASSES = frozenset({"many classes"})


def machine(data, is_hard=False):
    """The kernel matrix, the multipliers and the margins. The squared hinge is a hard margin on K + I."""
    K = rbf_kernel(data.X, gamma=data.gamma).astype(float, copy=False)
    K[np.diag_indices_from(K)] += is_hard
    model = SVC(kernel="precomputed", C=1e9 if is_hard else 1).fit(K, data.y)
    alpha = np.zeros(len(K))
    alpha[model.support_] = abs(model.dual_coef_[0])
    signs = 2 * data.y - 1
    return K, alpha, signs * (K @ (alpha * signs) + model.intercept_)


def squared_radius(K):
    """With a constant diagonal, the least ball is a one-class SVM."""
    ball = OneClassSVM(kernel="precomputed", nu=1 / len(K), tol=1e-4).fit(K)
    return K[0, 0] - ball.offset_[0]


def bordered(K, rows, extra=0.0):
    ones = np.ones((len(rows), 1))
    return np.block([[K[np.ix_(rows, rows)] + np.eye(len(rows)) * extra, ones], [ones.T, 0]])


def xi_alpha(data):
    _, alpha, margins = machine(data)
    return np.mean(2 * alpha + np.maximum(0, 1 - margins) >= 1)


def gacv(data):
    _, alpha, margins = machine(data)
    return np.mean(np.maximum(0, 1 - margins) + (1 + (margins < -1)) * alpha)


def span_estimate(data):
    K, alpha, margins = machine(data)
    free, bounded = np.flatnonzero((alpha > 0) & (alpha < 1)), np.flatnonzero(alpha == 1)
    inverse, spans = np.linalg.inv(bordered(K, free, 1e-10)), np.zeros(len(K))
    columns = np.column_stack([K[np.ix_(bounded, free)], np.ones(len(bounded))])
    spans[free], spans[bounded] = 1 / inverse.diagonal()[:-1], 1 - (columns @ inverse * columns).sum(axis=1)
    return np.mean(margins - alpha * spans <= 0)


def vc_dimension(data):
    K, alpha, margins = machine(data)
    return 1 + squared_radius(K) * alpha @ margins


def srm_bound(data):
    K, alpha, margins = machine(data)
    h, n = 1 + squared_radius(K) * alpha @ margins, len(K)
    return min(1, np.mean(margins <= 0) + np.sqrt((h * (np.log(2 * n / h) + 1) - np.log(0.05 / 4)) / n))


def radius_margin(data):
    K, alpha, _ = machine(data, is_hard=True)
    return squared_radius(K) * alpha.sum()


def smoothed_span(data):
    K, alpha, _ = machine(data, is_hard=True)
    free, spans = np.flatnonzero(alpha), np.zeros(len(K))
    smoothing = 0.1 / alpha[free]
    spans[free] = 1 / np.linalg.inv(bordered(K, free, smoothing)).diagonal()[:-1] - smoothing
    return np.mean(expit(5 * (alpha * spans - 1)))


def smoothed_validation_error(data):
    def error(model, X, y):
        outputs = model.decision_function(X)
        return np.mean(expit(-10 * (2 * y - 1) * outputs / outputs.std()))

    return cross_val_score(SVC(gamma=data.gamma), data.X, data.y, cv=FOLDS, scoring=error).mean()


def leave_one_out(data):
    K = rbf_kernel(data.X, gamma=data.gamma).astype(float, copy=False)
    model = SVC(kernel="precomputed").fit(K, data.y)
    predicted = model.predict(K)
    for row in model.support_[predicted[model.support_] == data.y[model.support_]]:
        kept = np.delete(np.arange(len(K)), row)
        predicted[row] = model.fit(K[kept][:, kept], data.y[kept]).predict(K[[row]][:, kept])[0]
    return predicted


def guard_vectors(data):
    X, signs = dense(data.X).astype(float), 2.0 * data.y - 1
    margins = signs[:, None] * np.column_stack([X, np.ones(len(X))])
    scale = np.append(X[signs > 0].mean(axis=0) - X[signs < 0].mean(axis=0), 0)
    is_guard = np.zeros(len(X), bool)
    for row in range(len(X)):
        if not is_guard[row]:
            plane = linprog(margins[row], -margins, np.zeros(len(X)), [scale], [1], bounds=(None, None)).x
            is_guard |= margins @ plane <= 1e-7
    return np.flatnonzero(is_guard)


def criterion(name, peers, rows=400, loss="hinge", without=TWO_CLASSES, **settings):
    def run(data):
        model = find(OURS, "svm.SVC")(gamma=data.gamma, loss=loss)
        return find(OURS, f"model_selection.{name}")(model, data.X, data.y, **settings)

    contestants = {who: function(peer) for who, peer in ({OURS: run} | peers).items()}
    return Subject("criteria", name, rows, contestants, tolerance=0.05, without=without)


def validated(library):
    return lambda d: cross_val_score(find(library, "svm.SVC")(gamma=d.gamma), d.X, d.y, cv=FOLDS).mean()


def compared(library):
    def run(data):
        models = [find(library, path)() for path in ("svm.SVC", "neighbors.KNeighborsClassifier")]
        if library != OURS:
            return sorted(cross_val_score(model, data.X, data.y, cv=FOLDS).mean() for model in models)
        results = find(OURS, "model_selection.compare")(
            data.X, data.y, models=dict(enumerate(models)), cv=FOLDS
        )
        return sorted(result.score for result in results)

    return function(run)


SUBJECTS = [
    *(criterion(f.__name__, {"NumPy": f}) for f in (xi_alpha, gacv, span_estimate, vc_dimension, srm_bound)),
    *(criterion(f.__name__, {"NumPy": f}, loss="squared_hinge") for f in (radius_margin, smoothed_span)),
    criterion("smoothed_validation_error", {"NumPy": smoothed_validation_error}, cv=FOLDS),
    criterion("leave_one_out", {"NumPy": leave_one_out}, rows=100),
    criterion(
        "cross_validation",
        {library: validated(library) for library in ("scikit-learn", "intelex")},
        without=frozenset(),
        cv=FOLDS,
    ),
    Subject(
        "criteria",
        "compare",
        400,
        {library: compared(library) for library in (OURS, "scikit-learn", "intelex")},
        tolerance=0.05,
    ),
    Subject(
        "criteria",
        "guard_vectors",
        100,
        {
            OURS: function(lambda data: find(OURS, "svm.guard_vectors")(data.X, data.y)),
            "NumPy": function(guard_vectors),
        },
        "separable",
        without=frozenset(CASES) - {"usual", "narrow", "duplicates"},
    ),
]
