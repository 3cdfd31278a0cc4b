"""The reduced SVM against a linear SVM on Nystroem features."""

from functools import partial

import numpy as np
from datasets import load
from table import Case, Trial

# The reduced SVM penalises raw coefficients, so it needs a larger C for the same fit.
REDUCED = [("a9a", 500, 1, 1), ("magic", 500, 1e4, 10), ("cod_rna", 300, 1e4, 10), ("pendigits", 300, 30, 10)]


def reduced(name, n_basis, our_C, their_C, method, folder, contestant):
    X, y, X_test, y_test = load(folder, name)
    gamma = 1 / (X.shape[1] * X.var())
    if contestant == "kernelrs":
        from kernelrs.svm import ReducedSVC

        model = ReducedSVC(n_basis, C=our_C, gamma=gamma, random_state=0)
    else:
        from sklearn.kernel_approximation import Nystroem
        from sklearn.pipeline import make_pipeline
        from sklearn.svm import LinearSVC

        model = make_pipeline(
            Nystroem(gamma=gamma, n_components=n_basis, random_state=0), LinearSVC(C=their_C)
        )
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
