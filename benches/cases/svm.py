"""Training and applying SVMs, and kernel matrices."""

import functools
import importlib
import itertools
import subprocess
import sys

import numpy as np
from datasets import load
from sklearn.metrics import pairwise
from synthetic import SYNTHETIC
from table import Case, Trial, WrongAnswer

MODULES = {
    "kernelrs": "kernelrs.svm",
    "sklearn": "sklearn.svm",
    "intelex": "sklearnex.svm",
    "thundersvm": "thundersvm",
}
OURS = ("kernelrs", "kernelrs@avx2")
PEERS = ("sklearn", "intelex-f32", "intelex-f64")

# The name, the estimator, the data with its number of rows, and the parameters.
MAIN = [
    ("a9a", "SVC", ("a9a",), {"C": 1}),
    ("w8a", "SVC", ("w8a",), {"C": 10, "gamma": 0.05}),
    ("letter", "SVC", ("letter",), {"C": 10}),
    ("spam", "SVC", ("spam",), {"C": 10}),
    ("magic C 10", "SVC", ("magic",), {"C": 10}),
    ("magic C 1000", "SVC", ("magic",), {"C": 1000}),
    ("cod_rna", "SVC", ("cod_rna",), {"C": 10}),
    ("skin", "SVC", ("skin",), {"C": 1}),
    ("fashion 10k", "SVC", ("fashion", 10_000), {"C": 10}),
    ("fashion 60k", "SVC", ("fashion",), {"C": 10}),
    ("SVR cadata", "SVR", ("cadata",), {"C": 10}),
    ("SVR cpu_act", "SVR", ("cpu_act",), {"C": 10}),
    ("linear spam", "SVC", ("spam",), {"C": 10, "kernel": "linear"}),
    ("checkerboard 1M", "SVC", ("checkerboard", 1_000_000), {"C": 100, "gamma": 2}),
]
# scikit-learn needs many minutes for these.
TOO_LARGE_FOR_SKLEARN = {"fashion 60k", "checkerboard 1M"}
OTHERS = [
    ("NuSVC magic", "NuSVC", ("magic",), {"nu": 0.35}),
    ("NuSVR cpu_act", "NuSVR", ("cpu_act",), {"C": 10}),
    ("OneClassSVM magic", "OneClassSVM", ("magic",), {"nu": 0.1}),
    ("polynomial magic", "SVC", ("magic",), {"kernel": "poly", "coef0": 1}),
    ("usps", "SVC", ("usps",), {"C": 10}),
    ("covtype15k", "SVC", ("covtype15k",), {"C": 10}),
    ("pendigits", "SVC", ("pendigits",), {"C": 10}),
    ("CSR news20", "SVC", ("news20_basehock",), {"C": 10}),
    ("CSR a9a", "SVC", ("a9a",), {"C": 1, "form": "csr"}),
    ("text rbf", "SVC", ("text", 8000), {}),
    ("text linear", "SVC", ("text", 8000), {"kernel": "linear"}),
    ("embeddings", "SVC", ("embeddings", 8000), {}),
    ("hypercube", "SVC", ("hypercube", 20_000), {}),
    ("defaults hypercube", "SVC", ("hypercube", 20_000), {"cache_size": 200}),
    ("precomputed magic 8k", "SVC", ("magic", 8000), {"C": 10, "kernel": "precomputed"}),
    ("probabilities magic", "SVC", ("magic",), {"C": 10, "probability": True}),
    ("probabilities letter", "SVC", ("letter",), {"C": 10, "probability": True}),
    ("defaults a9a", "SVC", ("a9a",), {"cache_size": 200}),
    ("defaults fashion 10k", "SVC", ("fashion", 10_000), {"cache_size": 200}),
]


def set_up(estimator, source, parameters, folder, contestant):
    library, _, precision = contestant.partition("-")
    data = SYNTHETIC[source[0]](*source[1:]) if source[0] in SYNTHETIC else load(folder, *source)
    parameters = {"cache_size": 2000} | parameters
    if parameters.pop("form", None) == "csr":
        data = data.sparse()
    if parameters.get("kernel") == "precomputed":
        data = data._replace(X=pairwise.rbf_kernel(data.X), X_test=pairwise.rbf_kernel(data.X_test, data.X))
    if library == "thundersvm":
        if estimator == "SVC":
            classes = np.unique(data.y)
            data = data._replace(y=classes.searchsorted(data.y), y_test=classes.searchsorted(data.y_test))
        parameters["gamma"] = parameters.get("gamma") or 1 / (data.X.shape[1] * data.X.var())
        parameters["max_mem_size"] = parameters["cache_size"]
    model = getattr(importlib.import_module(MODULES[library]), estimator)(**parameters)
    return model, data.astype(np.float32) if precision == "f32" else data


def true_gap(model, data):
    """A two-class SVC's optimality gap, from a kernel that scikit-learn computes in float64."""
    X, signs = data.X.astype(float), np.where(data.y == model.classes_[1], 1.0, -1.0)
    gamma = model.gamma if model.gamma != "scale" else 1 / (X.shape[1] * X.var())
    b = np.zeros(len(X))
    b[model.support_] = model.dual_coef_[0]
    options = {"metric": model.kernel, "filter_params": True, "gamma": gamma, "coef0": model.coef0}
    support = np.flatnonzero(b)
    blocks = np.array_split(X, 1 + len(X) * len(support) // 4_000_000)
    g = signs - np.concatenate(
        [pairwise.pairwise_kernels(block, X[support], **options) @ b[support] for block in blocks]
    )
    slack = 1e-6 * model.C
    rises, falls = b < np.maximum(signs, 0) * model.C - slack, b > np.minimum(signs, 0) * model.C + slack
    return g[rises].max() - g[falls].min()


def training(estimator, source, parameters, folder, contestant):
    model, data = set_up(estimator, source, parameters, folder, contestant)

    def check(_):
        if estimator == "OneClassSVM":
            return f"outside {(model.predict(data.X_test) < 0).mean():.4f}"
        note = f"score {model.score(data.X_test, data.y_test):.4f}"
        is_plain = (
            isinstance(data.X, np.ndarray) and model.kernel != "precomputed" and contestant != "thundersvm"
        )
        if (
            estimator == "SVC"
            and is_plain
            and len(model.classes_) == 2
            and len(data.X) * len(model.support_) < 1e9
        ):
            gap = true_gap(model, data)
            if contestant == "kernelrs" and gap > model.tol:
                raise WrongAnswer(f"gap {gap:.1e}")
            return f"{note}, gap {gap:.1e}"
        return note + (f", certified gap {model.kkt_gap_.max():.1e}" if contestant == "kernelrs" else "")

    return Trial(lambda: model.fit(data.X, data.y), check)


def prediction(estimator, source, parameters, folder, contestant):
    model, data = set_up(estimator, source, parameters, folder, contestant)
    model.fit(data.X, data.y)
    error = "wrong" if estimator == "SVC" else "mean error"
    differ = np.not_equal if estimator == "SVC" else lambda found, truth: abs(found - truth)
    return Trial(
        lambda: model.predict(data.X_test), lambda found: f"{error} {differ(found, data.y_test).mean():.4f}"
    )


def one_row(n_support, folder, contestant):
    """A regression model with the given number of random support vectors of 20 features."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_support, 20))
    model = importlib.import_module(MODULES[contestant]).SVR().fit(X[:50], X[:50, 0])
    model.support_, model.support_vectors_ = np.arange(n_support, dtype=np.int32), X
    model.dual_coef_ = model._dual_coef_ = rng.normal(size=(1, n_support))
    model._n_support = np.full_like(model._n_support, n_support)
    query = rng.normal(size=(1, 20))
    return Trial(lambda: model.predict(query), lambda found: f"value {found[0]:.2f}")


def small_fit(estimator, parameters, folder, contestant):
    from sklearn.datasets import load_iris

    model = getattr(importlib.import_module(MODULES[contestant]), estimator)(**parameters)
    X, y = load_iris(return_X_y=True)
    return Trial(lambda: model.fit(X, y))


def importing(folder, contestant):
    return Trial(lambda: subprocess.run([sys.executable, "-c", f"import {MODULES[contestant]}"], check=True))


def rbf_matrix(name, dtype, folder, contestant):
    X = load(folder, name, 8000).X.astype(dtype)
    gamma = 1 / (X.shape[1] * float(X.var()))

    def with_torch():
        import torch

        rows = torch.from_numpy(X)
        norms = (rows * rows).sum(1) * -gamma
        return (
            torch.addmm(norms[None], rows, rows.T, alpha=2 * gamma)
            .add_(norms[:, None])
            .clamp_(max=0)
            .exp_()
            .numpy()
        )

    def check(matrix):
        exact = np.exp([-gamma * ((X.astype(float) - row) ** 2).sum(1) for row in X[::1000]])
        return f"error {abs(matrix[::1000] - exact).max():.1e}"

    if contestant == "torch":
        return Trial(with_torch, check)
    module = importlib.import_module("kernelrs.kernels") if contestant == "kernelrs" else pairwise
    return Trial(lambda: module.rbf_kernel(X, gamma=gamma), check)


def peers(name, estimator):
    return ("sklearn",) if estimator == "OneClassSVM" else PEERS[name in TOO_LARGE_FOR_SKLEARN :]


def svm_rows(group, table, prepare, extra=()):
    return [
        Case(group, name, OURS + peers(name, row[0]) + extra, functools.partial(prepare, *row))
        for name, *row in table
    ]


SMALL = [(name, {}) for name in ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")]
SMALL += [("SVC", {"kernel": "linear"}), ("SVC", {"probability": True})]
BOTH = ("kernelrs", "sklearn")
CASES = [
    *svm_rows("svm fit", MAIN, training, ("thundersvm",)),
    *svm_rows("svm fit, others", OTHERS, training),
    *svm_rows(
        "svm predict",
        [row for row in MAIN if row[0] not in TOO_LARGE_FOR_SKLEARN | {"magic C 1000"}],
        prediction,
    ),
    *(
        Case("svm one row", f"{n} vectors", BOTH, functools.partial(one_row, n), 300)
        for n in (100, 10_000, 500_000)
    ),
    *(
        Case("svm 150 rows", f"{name} {given or ''}", BOTH, functools.partial(small_fit, name, given), 200)
        for name, given in SMALL
    ),
    Case("svm import", "time", BOTH, importing),
    *(
        Case(
            "rbf matrix",
            f"{name} {dtype}",
            (*OURS, "sklearn", "torch"),
            functools.partial(rbf_matrix, name, dtype),
        )
        for name, dtype in itertools.product(("letter", "a9a", "fashion"), ("float32", "float64"))
    ),
]
