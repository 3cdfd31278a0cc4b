"""The reduced SVM against a linear SVM on Nystroem features."""

from functools import partial

import numpy as np
from datasets import load
from table import Case, Trial

# The centres, our C and the peer's, as `svm_family_study.py DATA reduced` chooses them on training rows.
REDUCED = [
    ("a9a", 500, 10, 1),
    ("magic", 500, 1e3, 10),
    ("cod_rna", 300, 1e5, 10),
    ("pendigits", 300, 1e3, 10),
]


def reduced_model(contestant, X, n_basis, C):
    gamma = 1 / (X.shape[1] * X.var())
    if contestant == "kernelrs":
        from kernelrs.svm import ReducedSVC

        return ReducedSVC(n_basis, C=C, gamma=gamma, random_state=0)
    from sklearn.kernel_approximation import Nystroem
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    return make_pipeline(Nystroem(gamma=gamma, n_components=n_basis, random_state=0), LinearSVC(C=C))


def reduced(name, n_basis, our_C, their_C, method, folder, contestant):
    X, y, X_test, y_test = load(folder, name)
    model = reduced_model(contestant, X, n_basis, our_C if contestant == "kernelrs" else their_C)
    if method == "predict":
        model.fit(X[: 4 * n_basis], y[: 4 * n_basis])
        return Trial(lambda: model.predict(X_test))
    return Trial(
        lambda: model.fit(X, y), lambda _: f"accuracy {np.mean(model.predict(X_test) == y_test):.4f}"
    )


CASES = [
    Case(
        f"reduced {method}",
        f"{row[0]}, {row[1]} centres",
        ("kernelrs", "sklearn"),
        partial(reduced, *row, method),
    )
    for method in ("fit", "predict")
    for row in REDUCED
]
