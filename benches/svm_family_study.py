"""Studies of the SVM family: python benches/svm_family_study.py DATA_FOLDER [STUDY ...]"""

import sys
import time
from pathlib import Path

import numpy as np
from cases.svm_family import REDUCED, reduced_model
from datasets import load

from kernelrs import kernels as k
from kernelrs import svm


def timed(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def row(*cells):
    print(
        "|",
        " | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def fit_and_show(label, model, data):
    seconds = timed(model.fit, data.X, data.y)
    row(label, seconds, len(model.support_), 100 * model.score(data.X_test, data.y_test))


def reduced(folder):
    """Each side raises C tenfold until two steps gain nothing on 2,000 training rows. It fits 6,000 more."""
    for name, n_basis, *_ in REDUCED:
        X, y, *_ = load(folder, name)
        train, held = np.split(np.random.default_rng(0).permutation(len(y))[:8000], [-2000])
        for contestant in ("kernelrs", "sklearn"):
            scores = {}
            for C in 10.0 ** np.arange(-1, 7):
                model = reduced_model(contestant, X, n_basis, C).fit(X[train], y[train])
                scores[C] = model.score(X[held], y[held])
                if 50 * max(scores, key=scores.get) < C:
                    break
            row(name, contestant, max(scores, key=scores.get), 100 * max(scores.values()))


def incremental(folder):
    X, y, *_ = load(folder, "magic")
    refit = min(timed(svm.SVC(C=10).fit, X, y) for _ in range(3))
    order = np.random.default_rng(0).permutation(len(y))
    for update in ("exact", "local"):
        model = svm.IncrementalSVC(C=10, update=update).fit(X[order[200:]], y[order[200:]])
        adding = np.mean([timed(model.partial_fit, X[[index]], y[[index]]) for index in order[:200]])
        row(update, "add", 1e3 * adding, refit / adding, model.kkt_gap_[0], f"refit {1e3 * refit:.1f} ms")
        if update == "exact":
            leaving = np.random.default_rng(1).choice(len(y), 200, replace=False)
            forgetting = np.mean([timed(model.forget, index) for index in leaving])
            row(update, "forget", 1e3 * forgetting, refit / forgetting, model.kkt_gap_[0])


def online(folder):
    data = load(folder, "a9a")
    fit_and_show("SVC", svm.SVC(), data)
    for budget in (None, 2000, 500):
        fit_and_show(f"budget={budget}", svm.OnlineSVC(budget=budget, shuffle=False), data)


def solvers(folder):
    sets = [load(folder, "spam"), load(folder, "magic"), load(folder, "a9a", 8000)]
    for solver in ("auto", "smo", "svmlight", "osuna", "chunking"):
        models = [svm.SVC(C=10, solver=solver) for _ in sets]
        seconds = [timed(model.fit, data.X, data.y) for model, data in zip(models, sets, strict=True)]
        row(solver, *seconds, *(f"{model.objective_[0]:.2f}" for model in models))


def central(folder):
    for name in ("magic", "cod_rna"):
        data = load(folder, name)
        fit_and_show(f"{name} SVC", svm.SVC(C=10), data)
        for splits in (None, 2, 4):
            fit_and_show(
                f"{name} max_splits={splits}", svm.CentralSVC(C=10, max_splits=splits, random_state=0), data
            )


def fuzzy(folder):
    """Each model takes the C that is best on a held-out quarter of the noisy training labels."""
    models = [svm.SVC(), svm.FuzzySVC(), svm.FuzzySVC(membership="density")]
    for name in ("spam", "svmguide1", "magic"):
        X, y, X_test, y_test = load(folder, name)
        y, y_test = y == y[0], y_test == y[0]
        for share in (0.0, 0.15, 0.3):
            scores = np.zeros((5, len(models)))
            for seed in range(5):
                rng = np.random.default_rng(seed)
                rows = rng.permutation(len(y))[:2000]
                noisy = y[rows] ^ (rng.random(2000) < share)
                for column, model in enumerate(models):
                    trials = []
                    for C in (0.3, 1, 3, 10, 30):
                        model.set_params(C=C).fit(X[rows[500:]], noisy[500:])
                        trials.append(
                            (model.score(X[rows[:500]], noisy[:500]), -C, model.score(X_test, y_test))
                        )
                    scores[seed, column] = 100 * max(trials)[2]
            row(
                name,
                share,
                *(
                    f"{mean:.1f} ± {error:.1f}"
                    for mean, error in zip(scores.mean(0), scores.std(0, ddof=1) / 5**0.5, strict=True)
                ),
            )


def translations(rows):
    images = rows.reshape(-1, 16, 16)
    return np.array(np.gradient(images, axis=(1, 2))).reshape(-1, 256)


def kernels(folder):
    """Each family takes the setting that is best on a held-out quarter of the training set."""
    X, y, X_test, y_test = load(folder, "usps")
    gamma = 1 / (256 * X.var())
    families = {
        "Linear": [0.01 * k.Linear(), 0.001 * k.Linear()],
        "Polynomial": [k.Polynomial(degree, gamma, 0) for degree in (2, 3, 4)],
        "RBF": [k.RBF(factor * gamma) for factor in (0.5, 1, 2)],
        "Sigmoid": [k.Sigmoid(factor * gamma, -1) for factor in (0.1, 0.3, 1)],
        "KMOD": [k.KMOD(size / gamma, (size / gamma) ** 0.5) for size in (1, 3, 9)],
        "LocalityImproved": [k.LocalityImproved((16, 16), radius) for radius in (1, 2, 4)],
        "Invariant": [k.Invariant(translations, softness=softness) for softness in (0.01, 0.1, 0.5)],
        "Conformal": [k.Conformal(C=10, floor=floor) for floor in (0, 0.5)],
        "Interpolated": [k.Interpolated()],
    }
    for name, candidates in families.items():
        held = np.arange(len(y)) % 4 == 0

        def score(kernel, held=held):
            return svm.SVC(C=10, kernel=kernel).fit(X[~held], y[~held]).score(X[held], y[held])

        model = svm.SVC(C=10, kernel=max(candidates, key=score) if len(candidates) > 1 else candidates[0])
        # The interpolated kernel holds a square matrix.
        rows = slice(2000 if name == "Interpolated" else None)
        model.fit(X[rows], y[rows])
        row(
            name,
            " ".join(repr(model.kernel).split()),
            len(model.support_),
            100 * (1 - model.score(X_test, y_test)),
        )
    row("RBF on 2000 rows", 100 * (1 - svm.SVC(C=10).fit(X[:2000], y[:2000]).score(X_test, y_test)))


if __name__ == "__main__":
    studies = {
        study.__name__: study for study in (reduced, incremental, online, solvers, central, fuzzy, kernels)
    }
    for name in sys.argv[2:] or studies:
        print(name)
        studies[name](Path(sys.argv[1]))
