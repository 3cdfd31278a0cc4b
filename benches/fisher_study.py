"""Tuned kernel Fisher against tuned SVC on the IDA sets: test error and time over their splits.

Each `ida_NAME.npz` in the folder holds `X`, `y`, and `train` and `test` with sample numbers by split.
Both methods are tuned on each split's training samples alone, over the same widths of the RBF kernel.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn.model_selection import GridSearchCV, StratifiedKFold

from kernelrs.discriminant_analysis import KernelFisherDiscriminant
from kernelrs.svm import SVC

# Multiples of 1 / n_features. The sets are standardised.
WIDTHS = 4.0 ** np.arange(-3, 3)
PENALTIES = 10.0 ** np.arange(-1, 4)
RIDGES = 10.0 ** np.arange(-8, 2.1, 0.5)


def tuned_fisher(X, y):
    models = (KernelFisherDiscriminant(gamma=gamma, alpha=RIDGES).fit(X, y) for gamma in WIDTHS / X.shape[1])
    return min(models, key=lambda model: model.leave_one_out_errors_.min())


def tuned_svc(X, y):
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    return GridSearchCV(SVC(), {"gamma": WIDTHS / X.shape[1], "C": PENALTIES}, cv=folds).fit(X, y)


def trials(tune, data):
    """Each split's test error in percent, and the seconds that tuning and fitting took."""
    X, y = data["X"], data["y"]
    for train, test in zip(data["train"], data["test"], strict=True):
        start = time.perf_counter()
        model = tune(X[train], y[train])
        seconds = time.perf_counter() - start
        yield 100 * (1 - model.score(X[test], y[test])), seconds


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    files = sorted(parser.parse_args().folder.glob("ida_*.npz"))
    if not files:
        parser.error("the folder holds no ida_*.npz")
    print("| set | kernel Fisher, % | SVC, % | kernel Fisher, s | SVC, s |\n|---|---|---|---|---|")
    means = []
    for file in files:
        results = np.array([list(trials(tune, np.load(file))) for tune in (tuned_fisher, tuned_svc)])
        means.append(results.mean(axis=1))
        errors = [f"{error.mean():.1f} ± {error.std(ddof=1):.1f}" for error in results[:, :, 0]]
        print_row(file.stem.removeprefix("ida_"), *errors, *(f"{seconds:.2f}" for seconds in means[-1][:, 1]))
    print_row("mean", *(f"{value:.2f}" for value in np.mean(means, axis=0).T.ravel()))


if __name__ == "__main__":
    main()
