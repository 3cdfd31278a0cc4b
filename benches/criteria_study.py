"""Criteria and methods on the IDA sets. Usage: criteria_study.py FOLDER [SPLITS [METHOD]]"""

import sys
from pathlib import Path

import numpy as np
from auto_study import IDA, load_splits, measure

from kernelrs.model_selection import KernelSearch
from kernelrs.svm import SVC

# The criterion, the method, the loss, and the SVM fits per evaluation.
ROWS = [
    *(("cross_validation", method, "hinge", 5) for method in ("grid", "pattern", "annealing", "genetic")),
    *(
        (name, "pattern", "hinge", 1)
        for name in ("leave_one_out", "span_estimate", "xi_alpha", "gacv", "srm_bound")
    ),
    ("radius_margin", "gradient", "squared_hinge", 1),
    ("smoothed_span", "gradient", "squared_hinge", 1),
    ("smoothed_validation_error", "gradient", "hinge", 5),
]


def main():
    n_splits = int(sys.argv[2]) if len(sys.argv) > 2 else None
    sets = [load_splits(Path(sys.argv[1]), name)[:n_splits] for name in IDA]
    print("| criterion | method |", " | ".join(name[4:] for name in IDA), "| mean | fits | seconds |")
    for criterion, method, loss, fits in (row for row in ROWS if sys.argv[3:] in ([], [row[1]])):

        def run(data, criterion=criterion, method=method, loss=loss, fits=fits):
            width = data.X.shape[1]
            space = {"C": (1e-2, 1e3), "gamma": (1e-2 / width, 1e2 / width)}
            search = KernelSearch(SVC(loss=loss, n_jobs=1), space, criterion=criterion, method=method)
            accuracy, seconds = measure(search, data)
            return 100 - accuracy, fits * len(search.history_), seconds

        table = np.mean([[run(data) for data in splits] for splits in sets], axis=1)
        error, count, seconds = table.mean(axis=0)
        errors = " | ".join(f"{value:.1f}" for value in table[:, 0])
        print(
            f"| {criterion} | {method} | {errors} | {error:.2f} | {count:.0f} | {seconds:.2f} |", flush=True
        )


if __name__ == "__main__":
    main()
