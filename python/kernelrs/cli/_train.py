"""`kernelrs train`, after svm-train."""

import os
import warnings
from argparse import Namespace

from kernelrs._files import write_bytes
from kernelrs._libsvm.model import CLASSIFIERS, KERNEL_PARAMETERS, REGRESSORS, SVM_TYPES, KernelChoice
from kernelrs._libsvm.rows import Rows, read_rows
from kernelrs._libsvm.training import Settings, cross_validate, report, train
from kernelrs._threads import thread_count
from kernelrs.cli._terminal import check_destination, progress, regression_lines


def run(options: Namespace) -> None:
    threads, svm_type = thread_count(options.threads), SVM_TYPES[options.svm_type]
    # LIBSVM takes an index of 0 too.
    rows = read_rows(options.data, 0, threads)[0]
    destination = options.model or f"{os.path.basename(options.data)}.model"
    if not options.folds:
        check_destination(destination, options.data)
    gamma = options.gamma or 1 / max(1, rows.width - 1)
    kernel = KernelChoice(list(KERNEL_PARAMETERS)[options.kernel_type], options.degree, gamma, options.coef0)
    weights = _class_weights(options.weights, rows) if svm_type in CLASSIFIERS else {}
    if len(rows.leading) < 2 and (options.folds or (options.probability and svm_type in REGRESSORS)):
        raise ValueError("cross-validation needs at least two samples")
    with progress("train", options.quiet) as bar:
        settings = Settings(
            svm_type,
            kernel,
            cost=options.cost,
            nu=options.nu,
            epsilon=options.epsilon,
            cache_megabytes=options.megabytes,
            tol=options.tolerance,
            shrinking=options.shrinking,
            probability=options.probability,
            class_weights=weights,
            threads=threads,
            progress=bar,
        )
        if options.folds:
            lines = _cross_validation_lines(rows, settings, options.folds)
        else:
            model, fit = train(rows, settings)
            write_bytes(destination, model.text(threads), threads)
            lines = [] if options.quiet else list(report(rows, settings, model, fit))
    for line in lines:
        print(line)


def _class_weights(given: list[list[float]], rows: Rows) -> dict[int, float]:
    weights: dict[int, float] = {}
    for label, weight in given:
        if weight < 0:
            raise ValueError(f"the weight of class {label:g} is negative")
        if label in rows.labels:
            weights[int(label)] = weights.get(int(label), 1.0) * weight
        else:
            warnings.warn(f"class label {label:g} specified in weight is not found", stacklevel=1)
    return weights


def _cross_validation_lines(rows: Rows, settings: Settings, n_folds: int) -> list[str]:
    if n_folds > len(rows.leading):
        warnings.warn("there are more folds than samples, so each sample is left out in turn.", stacklevel=1)
    predictions = cross_validate(rows, settings, n_folds)
    if settings.svm_type in REGRESSORS:
        return [f"Cross Validation {line}" for line in regression_lines(rows.labels, predictions)]
    return [f"Cross Validation Accuracy = {100 * (predictions == rows.labels).mean():g}%"]
