"""Says early that a fit is heading for hours, from how the work grows on two subsamples."""

import math
import time
import warnings
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from kernelrs._validation import Doubles
from kernelrs.kernels import Kernel

# Multiply-adds in the whole kernel matrix below which even a hard problem ends in minutes.
HARMLESS = 1e14
PROBES = (8_000, 32_000)
LONG_SECONDS = 1800


class SlowFitWarning(UserWarning):
    """A fit is likely to take half an hour or more."""


def warn_if_slow(
    model: Any, X: Any, targets: Doubles, class_weights: list[float], weights: Doubles, threads: int
) -> None:
    if (
        not isinstance(model.kernel_, Kernel)
        or (model.max_time or math.inf) < LONG_SECONDS
        or model.max_iter != -1
    ):
        return
    n_samples = X.shape[0]
    if n_samples < 4 * PROBES[-1] or n_samples * (X.size + 12.0 * n_samples) < HARMLESS:
        return
    rng, work = np.random.default_rng(0), []
    trainer = model._trainer(model._formulation(), max_time=5.0, probability_seed=None)
    for size in PROBES:
        rows, start = np.sort(rng.choice(n_samples, size, replace=False)), time.perf_counter()
        options = {"class_weights": class_weights, "warm_start": None, "threads": threads, "progress": None}
        try:
            fit = trainer.train(*model._kernel_source(X[rows]), targets[rows], weights[rows], **options)
        except ValueError:
            # A subsample may lack a class. Any fault in the data is for the fit itself to name.
            return
        work.append(max(fit.kernel_values, 1))
    # A probe that ran out of time understates the growth, which is then at least quadratic.
    exponent = 2 if fit.early_stop else math.log(work[1] / work[0], PROBES[1] / PROBES[0])
    seconds = (time.perf_counter() - start) * (n_samples / PROBES[-1]) ** min(max(exponent, 1), 2.5)
    if seconds >= LONG_SECONDS:
        faster = ""
        if is_classifier(model) or is_regressor(model):
            faster = f"use {'ReducedSVC' if is_classifier(model) else 'LSSVR'}(n_basis=1000), or "
        warnings.warn(
            f"This fit is heading for about {seconds / 3600:.1f} hours: {len(fit.support) / size:.0%} of a "
            f"subsample are support vectors. To finish in minutes, {faster}set max_time.",
            SlowFitWarning,
            stacklevel=5,
        )
