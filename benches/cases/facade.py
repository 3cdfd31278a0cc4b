"""Kernel PCA, PCA, least-squares SVMs, Gaussian Bayes and Fisher's discriminant."""

import importlib
import resource
import sys
from functools import partial

import numpy as np
from datasets import load
from table import Case, Trial, WrongAnswer


def estimator(path, **parameters):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)(**parameters)


def peak_memory():
    unit = 1 if sys.platform == "darwin" else 1024
    return f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9:.2f} GB"


def scale_gamma(X):
    return 1 / (X.shape[1] * X.var())


def kernel_pca(name, rows, n_components, folder, contestant, kernel="rbf", dtype=float):
    X = load(folder, name, rows).X.astype(dtype)
    package, _, solver = contestant.partition(" ")
    model = estimator(
        f"{package}.decomposition.KernelPCA",
        n_components=n_components,
        kernel=kernel,
        eigen_solver=solver or "auto",
        random_state=0,
    )

    def check(scores):
        memory = peak_memory()
        # The training scores are transform's exactly when the vectors are eigenvectors.
        residual = (abs(model.transform(X[:200]) - scores[:200]).max(axis=0) / abs(scores).max(axis=0)).max()
        if residual > (1e-6 if dtype is float else 1e-3):
            raise WrongAnswer(f"residual {residual:.0e}")
        return f"last eigenvalue {model.eigenvalues_[-1]:.8g}, residual {residual:.0e}, {memory}"

    return Trial(lambda: model.fit_transform(X), check)


def pca(name, rows, dtype, offset, folder, contestant):
    X = (load(folder, name, rows).X + offset).astype(dtype)
    model = estimator(f"{contestant}.decomposition.PCA", n_components=4)

    def check(_):
        expected = np.linalg.eigvalsh(np.cov(X.T, dtype=float))[::-1][:4]
        if (error := abs(model.explained_variance_ / expected - 1).max()) > 1e-3:
            raise WrongAnswer(f"variances off by {error:.0e}")
        return f"variances right to {error:.0e}"

    return Trial(lambda: model.fit_transform(X), check)


def least_squares(name, rows, C, n_basis, folder, contestant):
    X, y, X_test, y_test = load(folder, name, rows)
    classes, gamma = np.unique(y), scale_gamma(X)
    targets = np.where(y[:, None] == classes, 1.0, -1.0)
    if contestant == "kernelrs":
        model = estimator("kernelrs.svm.LSSVR", C=C, gamma=gamma, n_basis=n_basis, random_state=0)
    elif n_basis is None:
        model = estimator("sklearn.kernel_ridge.KernelRidge", alpha=1 / C, kernel="rbf", gamma=gamma)
    else:
        features = estimator(
            "sklearn.kernel_approximation.Nystroem", gamma=gamma, n_components=n_basis, random_state=0
        )
        ridge = estimator("sklearn.linear_model.Ridge", alpha=1 / C, copy_X=False)
        model = estimator("sklearn.pipeline.Pipeline", steps=[("features", features), ("ridge", ridge)])

    def check(_):
        memory = peak_memory()
        return f"accuracy {np.mean(classes[model.predict(X_test).argmax(axis=1)] == y_test):.4f}, {memory}"

    return Trial(lambda: model.fit(X, targets), check)


QDA = "sklearn.discriminant_analysis.QuadraticDiscriminantAnalysis"
LDA = "sklearn.discriminant_analysis.LinearDiscriminantAnalysis"
GAUSSIAN = {
    "full": {
        "kernelrs": ("kernelrs.bayes.GaussianBayes", {"shrinkage": 0.1}),
        "QDA svd": (QDA, {"reg_param": 0.1}),
        "QDA eigen": (QDA, {"solver": "eigen", "shrinkage": 0.1}),
    },
    "diag": {
        "kernelrs": ("kernelrs.bayes.GaussianBayes", {"covariance_type": "diag"}),
        "GaussianNB": ("sklearn.naive_bayes.GaussianNB", {}),
    },
    "Fisher": {
        "kernelrs": ("kernelrs.discriminant_analysis.FisherDiscriminant", {}),
        "LDA svd": (LDA, {}),
        "LDA lsqr": (LDA, {"solver": "lsqr"}),
    },
}


def gaussian(kind, name, rows, dtype, step, folder, contestant):
    X, y, X_test, y_test = load(folder, name, rows).astype(dtype)
    path, parameters = GAUSSIAN[kind][contestant]
    model = estimator(path, **parameters).fit(X, y)
    run = {
        "fit": lambda: model.fit(X, y),
        "predict": lambda: model.predict(X_test),
        "predict one row": lambda: model.predict(X_test[:1]),
    }[step]
    return Trial(run, lambda _: f"accuracy {model.score(X_test, y_test):.4f}")


ITERATIVE = ("kernelrs", "sklearn arpack", "sklearn randomized")
PAIR = ("kernelrs", "sklearn")

CASES = [
    Case(
        "kernel PCA",
        "usps, 32 components",
        ("kernelrs", "kernelrs@avx2", *ITERATIVE[1:]),
        partial(kernel_pca, "usps", None, 32),
    ),
    Case("kernel PCA", "usps, float32", ITERATIVE, partial(kernel_pca, "usps", None, 32, dtype=np.float32)),
    Case("kernel PCA", "usps, linear", ITERATIVE, partial(kernel_pca, "usps", None, 32, kernel="linear")),
    Case("kernel PCA", "magic 10,000, 2 components", ITERATIVE, partial(kernel_pca, "magic", 10_000, 2)),
    Case(
        "kernel PCA", "spam, 200 components", (*ITERATIVE, "sklearn"), partial(kernel_pca, "spam", None, 200)
    ),
    Case("kernel PCA", "letter 1,500, all components", PAIR, partial(kernel_pca, "letter", 1500, None)),
    Case("kernel PCA", "magic 300, 2 components", PAIR, partial(kernel_pca, "magic", 300, 2), calls=50),
    Case("kernel PCA", "usps 400, 5 components", PAIR, partial(kernel_pca, "usps", 400, 5), calls=50),
    Case(
        "kernel PCA",
        "magic 500, 10 components",
        (*PAIR, "sklearn arpack"),
        partial(kernel_pca, "magic", 500, 10),
        calls=20,
    ),
    Case("kernel PCA", "150 rows", PAIR, partial(kernel_pca, "magic", 150, 2), calls=100),
    Case(
        "large kernel PCA", "skin 100,000, 10 components", PAIR[:1], partial(kernel_pca, "skin", 100_000, 10)
    ),
    Case("PCA", "usps", PAIR, partial(pca, "usps", None, float, 0)),
    Case("PCA", "usps, float32, offset 10,000", PAIR, partial(pca, "usps", None, np.float32, 1e4)),
    Case("PCA", "150 rows", PAIR, partial(pca, "magic", 150, float, 0), calls=200),
    Case("LS-SVM", "usps", PAIR, partial(least_squares, "usps", None, 10.0, None)),
    Case("LS-SVM", "spam", PAIR, partial(least_squares, "spam", None, 10.0, None)),
    Case("LS-SVM", "150 rows", PAIR, partial(least_squares, "magic", 150, 10.0, None), calls=100),
    Case("LS-SVM on a basis", "a9a, 1,000", PAIR, partial(least_squares, "a9a", None, 10.0, 1000)),
    Case("LS-SVM on a basis", "skin, 300", PAIR, partial(least_squares, "skin", None, 10.0, 300)),
    *(
        Case(
            kind,
            f"{title}, {step}",
            tuple(contestants),
            partial(gaussian, kind, name, rows, dtype, step),
            calls,
        )
        for kind, contestants in GAUSSIAN.items()
        for title, name, rows, dtype, step, calls in [
            ("usps", "usps", None, float, "fit", 1),
            ("usps", "usps", None, float, "predict", 20),
            ("usps, float32", "usps", None, np.float32, "predict", 20),
            ("letter", "letter", None, float, "fit", 1),
            ("letter", "letter", None, float, "predict", 20),
            ("150 rows", "magic", 150, float, "fit", 200),
            ("letter", "letter", None, float, "predict one row", 200),
        ]
    ),
]
