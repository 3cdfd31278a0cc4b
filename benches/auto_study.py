"""AutoSVC against LIBSVM's recommended grid: test accuracy and time. Usage: auto_study.py FOLDER [SET...]"""

import sys
import time
from pathlib import Path

import numpy as np
from datasets import Data, load

from kernelrs.model_selection import AutoSVC, GridSearchCV
from kernelrs.svm import SVC

GRID = {"C": 2.0 ** np.arange(-5, 16, 2), "gamma": 2.0 ** np.arange(-15, 4, 2)}
LARGE = ["svmguide1", "skin", "cod_rna", "magic", "pendigits", "letter", "covtype15k", "w8a", "a9a", "usps"]
IDA = [f"ida_{name}" for name in ("banana", "breast_cancer", "german", "image", "titanic", "waveform")]


def load_splits(folder, name):
    file = np.load(folder / f"{name}.npz")
    X, y = file["X"], file["y"]
    return [Data(X[a], y[a], X[b], y[b]) for a, b in zip(file["train"], file["test"], strict=True)]


def measure(model, data):
    """The test accuracy in points, and the processor seconds of the fit."""
    start = time.process_time()
    model.fit(data.X, data.y)
    seconds = time.process_time() - start
    return 100 * model.score(data.X_test, data.y_test), seconds


def main():
    folder, rows = Path(sys.argv[1]), []
    print("| set | grid | AutoSVC | grid, s | AutoSVC, s |")
    for name in sys.argv[2:] or LARGE + IDA:
        problems = load_splits(folder, name) if name in IDA else [load(folder, name, 5000)]
        models = GridSearchCV(SVC(n_jobs=1), GRID), AutoSVC(n_jobs=1)
        rows.append(
            np.mean([[measure(model, data) for model in models] for data in problems], axis=0).T.ravel()
        )
        print(f"| {name} |", " | ".join(f"{value:.2f}" for value in rows[-1]), "|", flush=True)
    print("| mean |", " | ".join(f"{value:.2f}" for value in np.mean(rows, axis=0)), "|")


if __name__ == "__main__":
    main()
